#include "ops/fused_call.h"

#include <algorithm>
#include <optional>

#include "base/parallel.h"
#include "compute/convert.h"
#include "ops/arguments.h"
#include "runtime/access.h"
#include "runtime/allocate.h"

namespace tileweave::internal {

namespace {

DType WireOf(const Team& team, const MatmulOptions& options) {
  return options.wire.value_or(Access::StateOf(team).default_wire());
}

// The driver does nothing but compute between a sink's Open and its Commit.
class TracedSink final : public Sink {
 public:
  TracedSink(Sink& inner, Trace& trace) : inner_(inner), trace_(trace) {}

  void Open(const Block& block) override {
    inner_.Open(block);
    begin_ = trace_.Now();
  }

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    inner_.Store(row, col, sums);
  }

  void Commit(const Block& block) override {
    trace_.Add(Span::Kind::kCompute, "compute", begin_);
    inner_.Commit(block);
  }

 private:
  Sink& inner_;
  Trace& trace_;
  int64_t begin_ = 0;
};

}  // namespace

std::optional<RoundPlan> FusedCall::Plan(Collective collective, int64_t rows, int64_t width,
                                         DType travelling) const {
  // A reduction computes before it sends, and so can afford a round to learn the ranks' K. An
  // all-gather has to send at once, and takes N to be K.
  const auto other = [&] {
    return collective == Collective::kAllGather
               ? width
               : std::ranges::max(GatherValues(call, operands.weight().depth()));
  };
  return ChoosePlan({collective, call.size(), call.hosts().count(), rows, width, Width(travelling)},
                    call.team().job().tuning(), other);
}

void FusedCall::Multiply(Schedule& schedule, Source& source, Sink& sink) const {
  Trace* trace = call.team().job().trace();
  if (trace == nullptr) return RunGemm(schedule, source, sink, &executor);
  TracedSink traced(sink, *trace);
  RunGemm(schedule, source, traced, &executor);
}

Term WireTerm(const Team& team, const MatmulOptions& options) {
  return TypeTerm(WireOf(team, options), "wire");
}

void RunFused(const Team& team, std::string_view name, std::initializer_list<Term> terms,
              const FusedArguments& arguments, FunctionRef<void(const Operands&)> check,
              FunctionRef<void(const FusedCall&)> body) {
  TeamState& state = Access::StateOf(team);
  Executor* chosen = arguments.options.executor;
  const DType wire = WireOf(team, arguments.options);
  std::optional<Operands> operands;
  const Operands* checked = nullptr;
  Call::Run(
      state, name, terms,
      [&] {
        checked = &operands.emplace(arguments.a, arguments.b, arguments.options.bias);
        Require(wire == DType::kFp32 || wire == DType::kBf16, "wire is {}; it must be fp32 or bf16",
                Name(wire));
        check(*checked);
      },
      [&](Call& call) {
        Executor& executor = chosen != nullptr ? *chosen : state.job().executor();
        if (call.size() > 1) return body({call, *checked, arguments.out, executor, wire});
        RunLocalMatmul(*checked, arguments.out, &executor);
        call.Synchronize();
      });
}

void ConvertInParallel(Executor& executor, const ConstMatrixView& from, const MatrixView& to) {
  constexpr int64_t kGrainElements = 32768;
  if (from.empty()) return;
  ParallelFor(executor, from.rows, CeilDiv(kGrainElements, from.cols), [&](Range rows) {
    Convert(from.Rows(rows.begin, rows.size), to.Rows(rows.begin, rows.size));
  });
}

}  // namespace tileweave::internal
