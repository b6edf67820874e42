#include <random>

#include "base/check.h"
#include "compiler/sim/launch.h"
#include "compiler/testcase/testcase.h"

namespace tileweave::pto {
namespace {

// A prime, so that the pattern is in step with no row.
constexpr int kPatternElements = 4099;
constexpr int64_t kMaxBytes = int64_t{2} << 30;
// For accesses that depend on the data, and to show stray writes.
constexpr int64_t kSlackBytes = 4096;

// For the integers that are not given: those that size a view, and the others. A null leaves them
// to the simulator.
using Guess = std::array<std::optional<int>, 2>;
constexpr Guess kGuesses[] = {{},        {64, {}},  {64, 0},     {128, 128},  {16, 16},  {1024, {}},
                              {1024, 0}, {1024, 8}, {1024, 256}, {16384, {}}, {16384, 0}};

bool SizesView(Value value, int depth = 6) {
  return llvm::any_of(value.getUsers(), [&](Operation* user) {
    if (auto view = dyn_cast<MakeViewOp>(user)) return llvm::is_contained(view.getShape(), value);
    return depth > 0 && isa<arith::ArithDialect>(user->getDialect()) &&
           SizesView(user->getResult(0), depth - 1);
  });
}

struct Inputs {
  // A root or a logarithm of an input needs that to be positive.
  bool has_signs = true;
  // Wider integers may be counts and indices. So they are at most what the run without arrays took
  // them to be, and where the kernel needs that, just so much.
  bool integers_vary = true;
};

std::string MakePattern(Element element, uint32_t seed, Inputs inputs) {
  std::mt19937 random(seed);
  std::string bytes;
  for (int i = 0; i < kPatternElements; ++i) {
    const double unit = random() * 0x1p-32,
                 sign = inputs.has_signs && element != Element::kE8M0 && random() % 2 != 0 ? -1 : 1;
    const uint64_t bits =
        IsPair(element)       ? random()
        : !IsInteger(element) ? EncodeElement(sign * (0.0625 + unit), element)
        : Bytes(element) > 1
            ? kMadeUpInteger - (inputs.integers_vary ? random() % kMadeUpInteger : 0)
            : EncodeElement(IsUnsigned(element) ? 120 + 8 * unit : sign * 16 * unit, element);
    bytes.append(reinterpret_cast<const char*>(&bits), Bytes(element));
  }
  return bytes;
}

std::string Repeated(const std::string& pattern, size_t bytes) {
  std::string all;
  all.reserve(bytes);
  while (all.size() < bytes) all.append(pattern, 0, bytes - all.size());
  return all;
}

void MakeBuffers(Sample& sample, const SimOptions& given, Inputs inputs) {
  int64_t total = 0;
  for (const auto& [position, reach] : sample.probe.reach) {
    const Element element = ElementOf(sample.probe.main.getArgumentTypes()[position]);
    const auto own = given.arguments.find(position);
    Sample::Buffer& buffer = sample.buffers[position] = {
        static_cast<int64_t>(llvm::alignTo(reach, 64)) + kSlackBytes, {}};
    for (int rank = 0; rank < given.ranks; ++rank) {
      if (own == given.arguments.end()) {
        buffer.patterns.push_back(sample.probe.signals.contains(position)
                                      ? std::string(1, 0)
                                      : MakePattern(element, 64 * position + rank, inputs));
        continue;
      }
      const std::string& bytes = buffer.patterns.emplace_back(
          BytesOf(own->second[rank].array.value_or(Array()), sample.probe.main, position));
      internal::Require(bytes.size() == buffer.patterns[0].size(),
                        "the ranks' arrays for argument {} differ in size", position);
      buffer.bytes = bytes.size();
    }
    total += buffer.bytes * given.ranks;
    internal::Require(total <= kMaxBytes,
                      "the arguments need over 2 GiB; give smaller extents with --arg");
  }
}

// Says whether all that has changed is finite.
bool KeepChanges(Sample::Buffer& buffer, const std::string& before, const std::string& after,
                 Element element) {
  const int64_t width = Bytes(element),
                first = (std::ranges::mismatch(before, after).in1 - before.begin()) / width * width;
  const int64_t end = llvm::alignTo(
      before.rend() - std::mismatch(before.rbegin(), before.rend(), after.rbegin()).first, width);
  buffer.first_changed.push_back(first);
  const std::string& changed =
      buffer.changed.emplace_back(after.substr(first, std::max<int64_t>(end - first, 0)));
  for (size_t at = 0; at < changed.size() && !IsInteger(element) && !IsPair(element); at += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, &changed[at], width);
    if (!std::isfinite(DecodeElement(bits, element))) return false;
  }
  return true;
}

bool Writes(const Sample& sample) {
  return llvm::any_of(sample.buffers, [](const auto& entry) {
    return llvm::any_of(entry.second.changed, std::not_fn(&std::string::empty));
  });
}

std::optional<Sample> TrySample(ModuleOp top, const SimOptions& options) {
  Sample sample = {options, {}, {}};
  std::erase_if(sample.options.arguments,
                [](const auto& entry) { return entry.second[0].array.has_value(); });
  sample.options.varies = false;
  const SimResult dry = Simulate(top, sample.options);
  if (dry.findings > 0 || !dry.finished) return std::nullopt;
  sample.probe = dry.probes[0];
  for (const auto& [position, text] : sample.probe.made_up)
    sample.options.arguments[position].assign(options.ranks, {text, {}});

  const bool has_integers = llvm::any_of(sample.probe.reach, [&](const auto& entry) {
    const Element element = ElementOf(sample.probe.main.getArgumentTypes()[entry.first]);
    return IsInteger(element) && Bytes(element) > 1;
  });
  for (Inputs inputs = {true, has_integers};;) {
    MakeBuffers(sample, options, inputs);
    SimOptions run = sample.options;
    for (const auto& [position, buffer] : sample.buffers) {
      run.outputs.push_back(position);
      for (const std::string& pattern : buffer.patterns)
        run.arguments[position].push_back(
            {{}, Array{.kind = kRawBytes, .shape = {}, .data = Repeated(pattern, buffer.bytes)}});
    }
    const SimResult result = [&] {
      const mlir::ScopedDiagnosticHandler silence(
          top.getContext(), [&](mlir::Diagnostic&) { return success(inputs.integers_vary); });
      return Simulate(top, run);
    }();
    if (result.findings > 0 || !result.finished) {
      if (std::exchange(inputs.integers_vary, false)) continue;
      mlir::emitError(sample.probe.main.getLoc(),
                      "so there is no expected output; if that is due to made-up inputs, give "
                      "others with --arg");
      return std::nullopt;
    }
    bool is_finite = true;
    for (auto& [position, buffer] : sample.buffers) {
      for (const auto [pattern, after] : llvm::zip(buffer.patterns, result.outputs.at(position)))
        is_finite &= KeepChanges(buffer, Repeated(pattern, buffer.bytes), after.data,
                                 ElementOf(sample.probe.main.getArgumentTypes()[position]));
    }
    if (!Writes(sample) && std::exchange(inputs.integers_vary, false)) continue;
    if (is_finite || !std::exchange(inputs.has_signs, false)) return sample;
  }
}

}  // namespace

std::optional<Sample> TakeSample(ModuleOp top, const SimOptions& options) {
  const std::vector<Launch> launches = FindLaunches(Machine(top, options));
  internal::Require(launches.size() == 1,
                    "the file has several kernels, so name one with --kernel");
  std::set<std::map<size_t, int>> tried;
  std::optional<Sample> idle;
  for (const Guess& guess : kGuesses) {
    std::map<size_t, int> guessed;
    for (const BlockArgument argument : launches[0].main().getArguments()) {
      const Type type = argument.getType();
      const std::optional<int> value = guess[SizesView(argument) ? 0 : 1];
      if (value && (type.isIndex() || type.isInteger(32) || type.isInteger(64)) &&
          IdentityOf(options, argument).empty() &&
          !options.arguments.contains(argument.getArgNumber()))
        guessed[argument.getArgNumber()] = *value;
    }
    if (!tried.insert(guessed).second) continue;
    SimOptions attempt = options;
    for (const auto& [position, value] : guessed)
      attempt.arguments[position].assign(options.ranks, {std::to_string(value), {}});
    const mlir::ScopedDiagnosticHandler silence(top.getContext(),
                                                [](mlir::Diagnostic&) { return success(); });
    std::optional<Sample> sample = TrySample(top, attempt);
    if (sample && Writes(*sample)) return sample;
    if (!idle) idle = std::move(sample);
  }
  if (idle)
    mlir::emitWarning(launches[0].main().getLoc(),
                      "with these arguments it changes no memory, so the test shows little; give "
                      "others with --arg");
  // This time it says what is wrong.
  return idle ? idle : TrySample(top, options);
}

}  // namespace tileweave::pto
