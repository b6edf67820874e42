#include "ops/schedules/pipeline.h"

#include "ops/schedules/copies.h"

namespace tileweave::internal::schedules {

Pipeline::Pipeline(Call& call, Executor* executor)
    : call_(call), execution_(call, ReduceOp::kSum, executor) {
  if (!call.has_agreed()) Execute(call, PlanBarrier(party()), nullptr, nullptr);
}

bool Pipeline::TryAdvance(Lane& lane) {
  if (lane.flight.step == &lane.schedule.steps.back()) return false;
  execution_.Finish(lane.flight);
  lane.flight = execution_.Start(lane.flight.step[1], lane.flight.memory);
  return true;
}

void Pipeline::Add(Schedule schedule, const Execution::Memory& memory) {
  std::vector<Step>& steps = schedule.steps;
  if (steps.size() > 1 && steps.back().empty()) steps.pop_back();
  Lane& lane = lanes_.emplace_back(std::move(schedule));
  lane.flight = execution_.Start(lane.schedule.steps[0], memory);
  TryAdvance(lane);
}

void Pipeline::Advance(size_t spared) {
  for (size_t i = 0; i + spared < lanes_.size(); ++i) TryAdvance(lanes_[i]);
}

void Pipeline::AwaitOutput(size_t index) {
  while (TryAdvance(lanes_[index])) {
  }
  execution_.AwaitReceives(lanes_[index].flight);
}

void Pipeline::FinishOldest() {
  while (TryAdvance(lanes_.front())) {
  }
  execution_.Finish(lanes_.front().flight);
  lanes_.pop_front();
}

}  // namespace tileweave::internal::schedules
