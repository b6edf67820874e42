#include "compiler/sim/npy.h"

#include "base/check.h"
#include "base/text.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

using internal::Require;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxArrayRank = 64;
// All that version 1 can have. Only records need more.
constexpr size_t kMaxHeaderBytes = 65535;
constexpr std::array<std::pair<std::string_view, Element>, 4> kNarrowFloats = {{
    {"bfloat16", Element::kBf16},
    {"float8_e4m3fn", Element::kE4M3},
    {"float8_e5m2", Element::kE5M2},
    {"float8_e8m0fnu", Element::kE8M0},
}};

// What follows `'key':` in the header.
StringRef Field(StringRef header, StringRef key, std::string_view label) {
  const size_t at = header.find(key);
  Require(at != StringRef::npos, "{} is damaged: its header has no {}", label, key);
  return header.drop_front(at).split(':').second.ltrim();
}

void ParseType(StringRef type, std::string_view label, Array& array) {
  for (const auto& [name, element] : kNarrowFloats) {
    // numpy.save calls one of them "<f1", and the others raw bytes.
    if (type != StringRef(name) && (element != Element::kE5M2 || type.substr(1) != "f1")) continue;
    array = {'u', Bytes(element), {}, {}, element};
    return;
  }
  Require(type.size() == 3 && StringRef("<>|=").contains(type[0]) &&
              StringRef("fiubV").contains(type[1]) && StringRef("1248").contains(type[2]),
          "{} has the type '{}', but must hold plain numbers of 1 to 8 bytes", label,
          internal::Printable(type));
  array.kind = type[1];
  array.element_bytes = type[2] - '0';
}

std::string FromFortranOrder(const Array& array) {
  std::string data(array.data.size(), '\0');
  std::vector<int64_t> index(array.shape.size());
  for (size_t from = 0; from < data.size(); from += array.element_bytes) {
    int64_t to = 0;
    for (size_t i = 0; i < index.size(); ++i) to = to * array.shape[i] + index[i];
    std::copy_n(&array.data[from], array.element_bytes, &data[to * array.element_bytes]);
    for (size_t i = 0; i < index.size() && ++index[i] == array.shape[i]; ++i) index[i] = 0;
  }
  return data;
}

}  // namespace

Array ParseNpy(std::string_view content, std::string_view label) {
  Require(!content.starts_with("PK"),
          "{} is an .npz archive, but one array in an .npy file is needed", label);
  Require(content.starts_with(kMagic) && content.size() >= 12,
          "{} is not an .npy file, as numpy.save writes", label);
  Require(content[6] >= 1 && content[6] <= 3,
          "{} has version {} of the .npy format, but only 1 to 3 are known", label,
          int{content[6]});
  const size_t start = content[6] == 1 ? 10 : 12;
  size_t length = 0;
  for (size_t i = start; i-- > 8;) length = length << 8 | static_cast<uint8_t>(content[i]);
  Require(length <= kMaxHeaderBytes, "{} has a header of {} bytes, but at most {} are read", label,
          length, kMaxHeaderBytes);
  Require(length <= content.size() - start, "{} ends within its header", label);
  const StringRef header = content.substr(start, length);

  Array array;
  const StringRef quoted = Field(header, "descr", label);
  Require(!quoted.starts_with("["), "{} holds records, but must hold plain numbers", label);
  const StringRef type = quoted.substr(1).take_until([](char c) { return c == '\'' || c == '"'; });
  ParseType(type, label, array);
  for (const StringRef word :
       Words(Field(header, "shape", label).substr(1).split(')').first, ',')) {
    if (word.trim().empty()) continue;
    Require(!word.trim().rtrim('L').getAsInteger(10, array.shape.emplace_back()) &&
                array.shape.back() >= 0 && array.shape.size() <= kMaxArrayRank,
            "{} is damaged: its shape has the extent '{}'", label, internal::Printable(word));
  }
  array.data = content.substr(start + length);
  const int64_t bytes = ElementCount(array.shape) * array.element_bytes;
  Require(std::ssize(array.data) == bytes, "{} has {} bytes of data, but its shape needs {}", label,
          array.data.size(), bytes);
  for (int64_t at = 0; type[0] == '>' && at < bytes; at += array.element_bytes)
    std::reverse(&array.data[at], &array.data[at + array.element_bytes]);
  if (Field(header, "fortran_order", label).starts_with("True"))
    array.data = FromFortranOrder(array);
  return array;
}

std::string TypeName(const Array& array) {
  for (const auto& [name, element] : kNarrowFloats) {
    if (element == array.narrow) return std::string(name);
  }
  if (array.kind == 'b') return "bool";
  const std::array names = {"float", "int", "uint", "void"};
  return fmt::format("{}{}", names[StringRef("fiuV").find(array.kind)], 8 * array.element_bytes);
}

std::string FormatNpy(const Array& array) {
  std::string header =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  array.element_bytes == 1 ? '|' : '<', array.kind, array.element_bytes,
                  fmt::join(array.shape, ", "), array.shape.size() == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes.
  header.resize(llvm::alignTo(header.size() + 11, 64) - 11, ' ');
  header += '\n';
  return std::string(kMagic) +
         std::string{1, 0, static_cast<char>(header.size() & 0xFF),
                     static_cast<char>(header.size() >> 8)} +
         header + array.data;
}

}  // namespace tileweave::pto
