#include "compiler/driver/limits.h"

#include "compiler/ir/support.h"
#include "llvm/ADT/StringMap.h"

namespace tileweave::pto {
namespace {

// Of one type or attribute, with aliases expanded.
constexpr size_t kMaxAliasBytes = 1 << 20;
// Affine expressions nest without brackets.
constexpr size_t kMaxAffineBytes = 1000;
// In `%x#N` and `%x:N`, and the bits of an integer type.
constexpr uint64_t kMaxResultNumber = 1 << 16, kMaxIntegerWidth = 128;
// Reading an integer takes time with the cube of its digits, and a shape with the square of its
// length. The largest f64 has 309 digits, and the longest takes 1,077 characters.
constexpr size_t kMaxDigits = 320, kMaxNumberBytes = 1100;
constexpr size_t kMaxNameBytes = 4096, kMaxStringBytes = 1 << 16;

bool IsNameCharacter(char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; }

class Scanner {
 public:
  explicit Scanner(StringRef text) : text_(text) {}

  std::optional<Excess> Run() {
    while (at_ < text_.size() && problem_.empty()) {
      start_ = at_;
      Step();
      if (defining_ != nullptr) defining_->bytes += at_ - start_;
      if (defining_ != nullptr && defining_->bytes > kMaxAliasBytes)
        problem_ = fmt::format("this alias stands for more than {} bytes", kMaxAliasBytes);
      if (affine_depth_ && at_ - affine_start_ > kMaxAffineBytes)
        problem_ = fmt::format("this affine expression has more than {} bytes", kMaxAffineBytes);
    }
    if (problem_.empty()) return std::nullopt;
    return Excess{start_, problem_};
  }

 private:
  struct Alias {
    size_t depth = 0, bytes = 0;
  };

  // Of an op with regions.
  struct Header {
    size_t depth;
    SmallVector<StringRef, 4> operands;
  };

  StringRef Name() {
    const StringRef name = text_.drop_front(at_).take_while(IsNameCharacter);
    at_ += name.size();
    LimitLength(name, kMaxNameBytes, "name");
    return name;
  }

  void LimitLength(StringRef token, size_t most, const char* what) {
    if (token.size() > most)
      problem_ = fmt::format("this {} has {} characters, but can have at most {}", what,
                             token.size(), most);
  }

  void Reach(size_t depth) {
    if (defining_ != nullptr) defining_->depth = std::max(defining_->depth, depth);
    if (depth > kMaxNesting) problem_ = fmt::format("brackets nest more than {} deep", kMaxNesting);
  }

  void Limit(StringRef digits, uint64_t most, const char* what) {
    uint64_t number = 0;
    if (digits.empty() || !llvm::all_of(digits, llvm::isDigit)) return;
    if (digits.getAsInteger(10, number) || number > most)
      problem_ = fmt::format("{} is {}, but can be at most {}", what, digits.take_front(30), most);
  }

  void Sigil() {
    const StringRef name = text_.substr(start_, Name().size() + 1);
    if (name[0] == '#') Limit(name.drop_front(), kMaxResultNumber, "the number of a result");
    if (open_.empty() && text_.drop_front(at_).ltrim().starts_with("=")) {
      defining_ = &aliases_[name];
    } else if (const auto alias = aliases_.find(name); alias != aliases_.end()) {
      const Alias used = alias->second;
      Reach(open_.size() + used.depth);
      if (defining_ != nullptr) defining_->bytes += used.bytes;
    }
  }

  void Word() {
    --at_;
    const StringRef word = Name();
    // In a shape, an extent follows an x.
    if (const StringRef number = word.ltrim('x'); !number.empty() && llvm::isDigit(number[0])) {
      LimitLength(word, kMaxNumberBytes, "number or shape");
      if (word.starts_with("0x") || !word.contains('.'))
        LimitLength(word, kMaxDigits, "number or shape");
      LimitLength(number.take_while(llvm::isDigit), kMaxDigits, "number");
    }
    // Outside all brackets, only the name of an op has a dot.
    if (open_.empty() && (word == "module" || (llvm::isAlpha(word[0]) && word.contains('.'))))
      defining_ = nullptr;
    if (word.starts_with("affine_") && text_.drop_front(at_).ltrim().starts_with("<") &&
        !affine_depth_) {
      affine_depth_ = open_.size();
      affine_start_ = at_;
    }
    if (word == "scf.for" || word == "scf.if" || word == "scf.while" ||
        word == "scf.index_switch") {
      headers_.push_back({open_.size(), {}});
      in_header_ = true;
    }
    StringRef type = word.substr(word.rfind('x') + 1);
    if (previous_ != '@' &&
        (type.consume_front("i") || type.consume_front("si") || type.consume_front("ui"))) {
      Limit(type, kMaxIntegerWidth, "the width of an integer");
    }
  }

  // Whether a list of results goes on from here.
  bool IsResult() const {
    StringRef rest = text_.substr(at_, kMaxAffineBytes);
    while (true) {
      rest = rest.ltrim();
      if (rest.consume_front(":")) rest = rest.ltrim().drop_while(llvm::isDigit).ltrim();
      if (!rest.consume_front(",")) return rest.starts_with("=");
      rest = rest.ltrim();
      if (!rest.consume_front("%")) return false;
      rest = rest.drop_while([](char c) { return IsNameCharacter(c) || c == '-'; });
    }
  }

  // MLIR's parser crashes on an op whose operand is defined within the op's own regions.
  void CheckValue() {
    const StringRef name =
        text_.drop_front(at_).take_while([](char c) { return IsNameCharacter(c) || c == '-'; });
    at_ += name.size();
    LimitLength(name, kMaxNameBytes, "name");
    const bool defines = in_label_ || (previous_ != '=' && IsResult());
    if (defines && enclosing_.lookup(name) > 0)
      problem_ = fmt::format("%{} is defined here, but the op around it needs it already", name);
    if (defines || !in_header_) return;
    headers_.back().operands.push_back(name);
    ++enclosing_[name];
  }

  void EndRegion() {
    const StringRef next = text_.drop_front(at_).ltrim().take_while(IsNameCharacter);
    if (headers_.empty() || headers_.back().depth < open_.size() ||
        llvm::is_contained(Words("else do case default"), next))
      return;
    for (const StringRef name : headers_.pop_back_val().operands) --enclosing_[name];
    in_header_ = false;
  }

  void Close(char opener) {
    if (opener == '<' &&
        (previous_ == '-' || open_.empty() || open_.back() != '<' || text_.substr(at_, 1) == "="))
      return;
    while (!open_.empty() && open_.pop_back_val() != opener) {
    }
    if (affine_depth_ && open_.size() <= *affine_depth_) affine_depth_.reset();
  }

  void Step() {
    const char c = text_[at_++];
    if (c == '/' && text_.substr(at_, 1) == "/") {
      start_ = at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
    } else if (c == '"') {
      if (open_.empty() && previous_ != '=') defining_ = nullptr;
      while (at_ < text_.size() && text_[at_] != '"' && text_[at_] != '\n')
        at_ += text_[at_] == '\\' ? 2 : 1;
      at_ = std::min(at_ + 1, text_.size());
      LimitLength(text_.slice(start_ + 1, at_ - 1), kMaxStringBytes, "string");
    } else if (c == '!' || c == '#') {
      Sigil();
    } else if (c == '%') {
      CheckValue();
    } else if (c == '^') {
      Name();
      // A branch names its target in the same way, but has no colon after the list.
      const StringRef rest = text_.substr(at_, kMaxAffineBytes).ltrim();
      in_label_ = rest.starts_with("(") && rest.split(')').second.ltrim().starts_with(":");
    } else if (IsNameCharacter(c)) {
      Word();
    } else if (StringRef("([{<").contains(c)) {
      open_.push_back(c);
      Reach(open_.size());
      in_header_ &= c != '{';
    } else if (const size_t kind = StringRef(")]}>").find(c); kind != StringRef::npos) {
      Close("([{<"[kind]);
      in_label_ &= c != ')';
      if (c == '}') EndRegion();
    }
    if (!llvm::isSpace(c)) previous_ = c;
  }

  StringRef text_;
  size_t start_ = 0, at_ = 0;
  char previous_ = 0;
  SmallVector<char, 32> open_;
  llvm::StringMap<Alias> aliases_;
  Alias* defining_ = nullptr;
  std::optional<size_t> affine_depth_;
  size_t affine_start_ = 0;
  SmallVector<Header> headers_;
  llvm::StringMap<int> enclosing_;
  bool in_header_ = false, in_label_ = false;
  std::string problem_;
};

}  // namespace

std::optional<Excess> FindExcess(std::string_view text) { return Scanner(text).Run(); }

}  // namespace tileweave::pto
