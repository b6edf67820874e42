// The public MoE operators: their checks, and which parts each is made of.
#include "ops/moe/operators.h"

#include <memory>

#include "base/matrix_checks.h"
#include "base/parallel.h"
#include "compute/convert.h"
#include "compute/formats/quantize.h"
#include "ops/fused/fused_call.h"
#include "ops/moe/expert_pass.h"
#include "ops/moe/journeys.h"
#include "runtime/access.h"

namespace tileweave {
namespace internal {
namespace {

// Which of an operator's input and output have a row for each token. The other has the experts'.
enum class Trip { kOutbound, kHomebound, kBoth };

constexpr Term kAny = {"", 0};

std::vector<int64_t> RowCounts(const Routing& routing) {
  std::vector<int64_t> counts(routing.experts());
  for (int64_t expert = 0; expert < routing.experts(); ++expert)
    counts[expert] = routing.RowsOf(expert).size;
  return counts;
}

class MoeCall {
 public:
  MoeCall(const Team& team, const Routes& routes, Trip trip, std::string_view in_name,
          const Activations& in, const MatrixView& out, const MoeOptions& options)
      : team_(team),
        routes_(routes),
        dispatches_(trip != Trip::kHomebound),
        combines_(trip != Trip::kOutbound),
        in_name_(in_name),
        given_(in),
        out_(out),
        options_(options),
        executor_(ExecutorOf(team, options.executor)) {}

  const MatrixView& out() const { return out_; }
  Executor& executor() const { return executor_; }
  DType wire() const { return WireOf(team_, options_.wire); }
  const Activations& in() const { return in_->view(); }

  std::unique_ptr<Projection> Project(std::string_view name, const Experts& given, int64_t depth,
                                      std::optional<int64_t> cols) const {
    const int64_t experts = SplitEvenly(routes_.experts, team_.size(), team_.rank()).size;
    return std::make_unique<Projection>(name, given, experts, depth, cols, out_);
  }

  ExpertPass PassThrough(const Projection& first) const {
    return {.in = in(),
            .dispatches = dispatches_,
            .first = first,
            .out = out_,
            .wire = combines_ ? std::optional(wire()) : std::nullopt};
  }

  void Run(std::string_view name, FunctionRef<void()> check,
           FunctionRef<void(Call&, const Routing&)> body, const MakeRows* make_rows = nullptr,
           Term form = kAny) {
    Call::Run(
        Access::StateOf(team_), name,
        {{"experts", routes_.experts},
         dispatches_ ? Term{"input columns", given_.cols()} : kAny,
         dispatches_ ? InputTerm(in_name_, given_, options_.activations) : kAny,
         combines_ ? Term{"output columns", out_.cols} : kAny,
         combines_ ? WireTerm(team_, options_.wire) : kAny,
         form},
        [&] {
          CheckArguments();
          check();
        },
        [&](Call& call) {
          const bool has_rows = dispatches_ != combines_ && make_rows == nullptr;
          const int64_t rows = dispatches_ ? out_.rows : given_.rows();
          const Routing routing(call, routes_, has_rows ? std::optional(rows) : std::nullopt);
          if (make_rows != nullptr) out_ = (*make_rows)(RowCounts(routing));
          body(call, routing);
        });
  }

 private:
  void CheckArguments() {
    CheckRoutes(routes_);
    CheckWire(wire());
    in_ = std::make_unique<Input>(in_name_, given_, options_.activations, &executor_);
    Require(!dispatches_ || given_.rows() == routes_.tokens,
            "{} has {} rows; the routes are for {} tokens", in_name_, given_.rows(),
            routes_.tokens);
    CheckOutput("out", out_, combines_ ? routes_.tokens : out_.rows, out_.cols);
    CheckDisjoint("out", out_, in_name_, given_);
  }

  const Team& team_;
  const Routes& routes_;
  bool dispatches_;
  bool combines_;
  std::string_view in_name_;
  Activations given_;
  MatrixView out_;
  const MoeOptions& options_;
  Executor& executor_;
  std::unique_ptr<Input> in_;
};

void RunGroupedMatmul(std::string_view name, MoeCall& moe, const Experts& b,
                      const MakeRows* make_rows) {
  std::unique_ptr<Projection> projection;
  moe.Run(
      name, [&] { projection = moe.Project("b", b, moe.in().cols(), moe.out().cols); },
      [&](Call& call, const Routing& routing) {
        RunExpertPass(call, routing, moe.PassThrough(*projection), moe.executor());
      },
      make_rows);
}

}  // namespace

void RunMoeOutbound(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                    const Experts* b, const MatrixView& out, const MoeOptions& options,
                    const MakeRows* make_rows) {
  MoeCall moe(team, routes, Trip::kOutbound, b != nullptr ? "a" : "x", ViewOf(x), out, options);
  if (b != nullptr) return RunGroupedMatmul("alltoallv_grouped_matmul", moe, *b, make_rows);
  const auto body = [&](Call& call, const Routing& routing) {
    Outbound outbound(call, routing, moe.in(), moe.executor());
    outbound.exchange().Finish();
    ParallelFor(moe.executor(), moe.out().rows, 16, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end(); ++row)
        CopyRows(outbound.Guest(routing.rows()[row].guest), moe.out().Rows(row, 1));
    });
  };
  moe.Run(
      "moe_dispatch", [&] { CheckOutput("out", out, out.rows, moe.in().cols()); }, body, make_rows);
}

}  // namespace internal

using internal::Call;
using internal::MoeCall;
using internal::Range;
using internal::Routing;
using internal::Trip;
using internal::ViewOf;

std::vector<int64_t> MoeCountRows(const Team& team, const Routes& routes) {
  std::vector<int64_t> counts;
  Call::Run(
      internal::Access::StateOf(team), "moe_count_rows", {{"experts", routes.experts}},
      [&] { internal::CheckRoutes(routes); },
      [&](Call& call) { counts = internal::RowCounts(Routing(call, routes, std::nullopt)); });
  return counts;
}

void MoeDispatch(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                 const MatrixView& out, const MoeOptions& options) {
  internal::RunMoeOutbound(team, routes, x, nullptr, out, options, nullptr);
}

void MoeCombine(const Team& team, const Routes& routes, const ConstMatrixView& y,
                const MatrixView& out, const MoeOptions& options) {
  MoeCall moe(team, routes, Trip::kHomebound, "y", y, out, options);
  const auto body = [&](Call& call, const Routing& routing) {
    internal::Homebound homebound(call, routing, y.cols, moe.wire(), moe.executor());
    // Threads take different columns, since rows share their guests.
    internal::ParallelFor(
        moe.executor(), internal::CeilDiv(y.cols, kMxBlock), 8, [&](Range blocks) {
          const int64_t first = blocks.begin * kMxBlock;
          std::vector<float> memory(std::min(blocks.size * kMxBlock, y.cols - first));
          const auto values =
              MatrixView::RowMajor(memory.data(), DType::kFp32, 1, std::ssize(memory));
          for (int64_t row = 0; row < y.rows; ++row) {
            CopyRows(moe.in().Rows(row, 1).Cols(first, values.cols), values);
            homebound.Add(row, first, values, nullptr);
          }
        });
    homebound.Depart();
    homebound.Finish(out);
  };
  moe.Run("moe_combine", [&] { internal::CheckOutput("out", out, out.rows, y.cols); }, body);
}

void AllToAllVGroupedMatmul(const Team& team, const Routes& routes, const FloatOrQuantized& a,
                            const Experts& b, const MatrixView& out, const MoeOptions& options) {
  internal::RunMoeOutbound(team, routes, a, &b, out, options, nullptr);
}

void GroupedMatmulAllToAllV(const Team& team, const Routes& routes, const FloatOrQuantized& a,
                            const Experts& b, const MatrixView& out, const MoeOptions& options) {
  MoeCall moe(team, routes, Trip::kHomebound, "a", ViewOf(a), out, options);
  RunGroupedMatmul("grouped_matmul_alltoallv", moe, b, nullptr);
}

void MoeFfn(const Team& team, const Routes& routes, const FloatOrQuantized& x,
            const Experts& gate_up, const Experts& down, const MatrixView& out, Gating gating,
            const MoeOptions& options) {
  MoeCall moe(team, routes, Trip::kBoth, "x", ViewOf(x), out, options);
  std::unique_ptr<internal::Projection> first;
  std::unique_ptr<internal::Projection> second;
  const auto check = [&] {
    internal::Require(gating <= Gating::kGptOss, "gating is {}, which is no Gating",
                      static_cast<int>(gating));
    internal::CheckOutput("out", out, routes.tokens, moe.in().cols());
    first = moe.Project("gate_up", gate_up, out.cols, std::nullopt);
    internal::Require(first->cols() % 2 == 0,
                      "gate_up has {} columns; it needs as many for the gate as for up",
                      first->cols());
    second = moe.Project("down", down, first->cols() / 2, out.cols);
  };
  const auto body = [&](Call& call, const Routing& routing) {
    internal::ExpertPass pass = moe.PassThrough(*first);
    pass.second = second.get();
    pass.gating = gating;
    pass.hidden = options.activations.value_or(Format::kFp32);
    RunExpertPass(call, routing, pass, moe.executor());
  };
  moe.Run(
      "moe_ffn", check, body, nullptr,
      {"activation", static_cast<int>(gating), gating == Gating::kSwiGlu ? "swiglu" : "gpt_oss"});
}

}  // namespace tileweave
