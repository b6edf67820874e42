#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "bridge/request.h"

// A callback of a call that has ended runs as it is attached, and otherwise later, on some other
// thread. Which of the two happens differs between ranks. So that all make their calls in one
// order, those of a late callback take the place that they would have had at once.
//
// Places are moments of one clock for all groups. A framework does not tell when a callback is
// attached, but runs callbacks in the order of attaching. So each new call attaches one of its own
// to every list that is waiting, which passes its moment on to the callbacks behind it. That
// cannot order two lists, which run in the order in which they were announced.
namespace tileweave::internal {

using Moment = uint64_t;

// The moment of a new call: the present, or in a callback its place.
Moment TakeMoment();

// Announces a list of callbacks, and returns the earliest place that one of them can have.
Moment WatchCallbacks(bridge::AttachCallback attach);

// While it lives, this thread runs the callbacks of a call.
class CallbackScope {
 public:
  explicit CallbackScope(Moment place);
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

  // Of the callback that this thread is in, if any.
  static std::optional<Moment> Place();

  // The place at which that callback's list began.
  static std::optional<Moment> Start();

  // The rest of that callback comes after `moment`.
  static void Pass(Moment moment);

 private:
  std::optional<Moment> outer_place_;
  std::optional<Moment> outer_start_;
};

}  // namespace tileweave::internal
