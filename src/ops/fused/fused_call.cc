#include "ops/fused/fused_call.h"

#include <algorithm>
#include <optional>

#include "ops/arguments.h"
#include "runtime/access.h"
#include "runtime/team/allocate.h"

namespace tileweave::internal {

namespace {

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

class WatchedProduct final : public Schedule, public Source, public Sink {
 public:
  WatchedProduct(const FusedCall& fused, int64_t rows, Range cols, FusedCall::RowFinder find,
                 FusedCall::Storer store)
      : fused_(fused),
        grid_(rows, cols.size,
              {EvenStep(rows, 2 * kMaxRoundRows), kMaxColsPerThread * fused.executor.threads()}),
        first_col_(cols.begin),
        find_(find),
        store_(store) {}

  std::optional<Block> Next() override {
    std::optional<Block> block = grid_.Next(&fused_.operands.weight());
    if (!block) return block;
    if (block->rows.begin > 0 || block->cols.begin > 0) fused_.call.CheckPeers();
    block->cols.begin += first_col_;
    return block;
  }

  Activations Rows(Range rows) const override { return find_(rows); }
  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    store_(row, col, sums);
  }

 private:
  const FusedCall& fused_;
  BlockGrid grid_;
  int64_t first_col_;
  FusedCall::RowFinder find_;
  FusedCall::Storer store_;
};

}  // namespace

std::optional<RoundPlan> FusedCall::Plan(Collective collective, int64_t rows, int64_t width,
                                         Format travelling) const {
  const auto other = [&] {
    const Weight& weight = operands.weight();
    return std::ranges::max(
        GatherValues(call, MovesInput(collective) ? weight.cols() : weight.depth()));
  };
  return ChoosePlan(
      {collective, call.size(), call.hosts().count(), rows, width, ElementBytes(travelling)},
      call.team().job().tuning(), other);
}

void FusedCall::Multiply(Schedule& schedule, Source& source, Sink& sink) const {
  RunTracedGemm(call, schedule, source, sink, executor);
}

void FusedCall::Multiply(int64_t rows, Range cols, RowFinder find, Storer store) const {
  WatchedProduct product(*this, rows, cols, find, store);
  Multiply(product, product, product);
}

void RunTracedGemm(const Call& call, Schedule& schedule, Source& source, Sink& sink,
                   Executor& executor) {
  try {
    Trace* trace = call.team().job().trace();
    if (trace == nullptr) return RunGemm(schedule, source, sink, &executor);
    TracedSink traced(sink, *trace);
    RunGemm(schedule, source, traced, &executor);
  } catch (...) {
    call.ReportException();
    throw;
  }
}

DType WireOf(const Team& team, std::optional<DType> wanted) {
  return wanted.value_or(Access::StateOf(team).default_wire());
}

void CheckWire(DType wire) {
  Require(wire == DType::kFp32 || wire == DType::kBf16, "wire is {}; it must be fp32 or bf16",
          Name(wire));
}

Term WireTerm(const Team& team, std::optional<DType> wanted) {
  return TypeTerm(WireOf(team, wanted), "wire");
}

Term InputTerm(std::string_view name, const Activations& given, std::optional<Format> activations) {
  const Format format = activations.value_or(given.format());
  return {name, static_cast<int64_t>(format), Name(format)};
}

Executor& ExecutorOf(const Team& team, Executor* chosen) {
  return chosen != nullptr ? *chosen : Access::StateOf(team).job().executor();
}

void RunFused(const Team& team, Collective which, std::initializer_list<Term> terms,
              const FusedArguments& arguments, FunctionRef<void(const Operands&)> check,
              FunctionRef<void(const FusedCall&)> body) {
  Executor& executor = ExecutorOf(team, arguments.options.executor);
  const DType wire = WireOf(team, arguments.options.wire);
  std::optional<Operands> operands;
  const Operands* checked = nullptr;
  Call::Run(
      Access::StateOf(team), FusedName(which), terms,
      [&] {
        MatmulOptions options = arguments.options;
        options.executor = &executor;
        checked = &operands.emplace(arguments.a, arguments.b, options, arguments.pieces);
        CheckWire(wire);
        check(*checked);
      },
      [&](Call& call) {
        if (call.size() > 1) return body({call, *checked, arguments.out, executor, wire});
        RunLocalMatmul(*checked, arguments.out, &executor);
        call.Synchronize();
      });
}

}  // namespace tileweave::internal
