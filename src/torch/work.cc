#include "work.h"

#include <algorithm>
#include <mutex>

namespace tileweave::adapter {
namespace {

using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

// How a collective call ended. Shared between the Work and the thread that makes the call.
class Outcome {
 public:
  explicit Outcome(std::vector<at::Tensor> outputs) : outputs_(std::move(outputs)) {}

  const std::vector<at::Tensor>& outputs() const { return outputs_; }

  std::exception_ptr error() const {
    const std::lock_guard lock(mutex_);
    return error_;
  }

  void Settle(const std::exception_ptr& error) {
    std::unique_lock lock(mutex_);
    settled_ = true;
    error_ = error;
    const FuturePtr future = future_;
    lock.unlock();
    if (future) Complete(*future);
  }

  // Made only on request, as most calls never need one.
  FuturePtr Future() {
    const std::lock_guard lock(mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    if (settled_) Complete(*future_);
    return future_;
  }

 private:
  void Complete(c10::ivalue::Future& future) const {
    error_ ? future.setError(error_) : future.markCompleted(c10::IValue(outputs_));
  }

  std::vector<at::Tensor> outputs_;
  mutable std::mutex mutex_;
  bool settled_ = false;
  std::exception_ptr error_;
  FuturePtr future_;
};

class CollectiveWork final : public c10d::Work {
 public:
  CollectiveWork(std::shared_ptr<Group> group, c10d::OpType type, std::shared_ptr<Outcome> outcome,
                 std::shared_ptr<bridge::Request> request)
      : Work(group->job().rank(), type),
        group_(std::move(group)),
        outcome_(std::move(outcome)),
        request_(std::move(request)) {}

  bool isCompleted() override { return !request_ || request_->Poll(); }
  bool isSuccess() const override { return !outcome_->error(); }
  std::exception_ptr exception() const override { return outcome_->error(); }
  std::vector<at::Tensor> result() override { return outcome_->outputs(); }

  bool wait(std::chrono::milliseconds timeout) override {
    if (request_) Translated(group_->context(), [&] { request_->Wait(ToTimeout(timeout)); });
    RethrowInterrupt();
    if (const std::exception_ptr error = outcome_->error()) std::rethrow_exception(error);
    return true;
  }

  FuturePtr getFuture() override {
    isCompleted();  // Starts the call now, since nobody is going to wait for it here.
    FuturePtr future = outcome_->Future();
    if (!request_) return future;
    request_->Watch([weak = std::weak_ptr(outcome_)](const std::function<void()>& callback) {
      const std::shared_ptr<Outcome> outcome = weak.lock();
      if (!outcome || outcome->Future()->completed()) return false;
      outcome->Future()->addCallback([callback](c10::ivalue::Future&) { callback(); });
      return true;
    });
    return future;
  }

 private:
  std::shared_ptr<Group> group_;
  std::shared_ptr<Outcome> outcome_;
  std::shared_ptr<bridge::Request> request_;  // Null if the call had ended at once.
};

class TransferWork final : public c10d::Work {
 public:
  TransferWork(std::shared_ptr<Group> group, c10d::OpType type,
               std::shared_ptr<bridge::Request> request, at::Tensor tensor,
               std::shared_ptr<const Staged> target)
      : Work(group->job().rank(), type),
        group_(std::move(group)),
        request_(std::move(request)),
        tensor_(std::move(tensor)),
        target_(std::move(target)) {}

  int sourceRank() const override { return request_->source(); }
  std::vector<at::Tensor> result() override { return {tensor_}; }

  bool isCompleted() override { return request_->Poll() && wait(kNoTimeout); }

  bool wait(std::chrono::milliseconds timeout) override {
    Translated(group_->context(), [&] { request_->Wait(ToTimeout(timeout)); });
    std::call_once(written_, [&] {
      if (target_) target_->WriteBack();
    });
    return true;
  }

 private:
  std::shared_ptr<Group> group_;
  std::shared_ptr<bridge::Request> request_;
  at::Tensor tensor_;
  std::shared_ptr<const Staged> target_;
  std::once_flag written_;
};

}  // namespace

bridge::Timeout ToTimeout(std::chrono::milliseconds timeout) {
  return timeout.count() > 0 ? bridge::Timeout(timeout) : std::nullopt;
}

WorkPtr StartCollective(const std::shared_ptr<Group>& group, c10d::OpType type, Plan plan,
                        bool async, bridge::Timeout timeout) {
  if (plan.writes) std::ranges::for_each(plan.outputs, &NoteWrite);
  const auto outcome = std::make_shared<Outcome>(std::move(plan.outputs));
  auto body = [run = std::move(plan.run)](const Team& team) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    run(team);
  };
  if (!async) {
    group->Run(body, timeout);
    outcome->Settle(nullptr);
    return c10::make_intrusive<CollectiveWork>(group, type, outcome, nullptr);
  }
  const auto done = [outcome, context = group->context()](const std::exception_ptr& error) {
    outcome->Settle(error ? ToTorchError(error, context) : nullptr);
  };
  auto request = Translated(group->context(),
                            [&] { return group->job().Start(std::move(body), done, timeout); });
  return c10::make_intrusive<CollectiveWork>(group, type, outcome, std::move(request));
}

WorkPtr TrackTransfer(const std::shared_ptr<Group>& group, c10d::OpType type,
                      std::shared_ptr<bridge::Request> request, const at::Tensor& tensor,
                      std::shared_ptr<const Staged> target) {
  return c10::make_intrusive<TransferWork>(group, type, std::move(request), tensor,
                                           std::move(target));
}

}  // namespace tileweave::adapter
