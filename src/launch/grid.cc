#include "launch/grid.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "base/buffer.h"
#include "launch/phases.h"
#include "launch/tile_services.h"
#include "tileweave/error.h"

namespace tileweave::internal {
namespace {

// A block may be waiting for one that has not begun. After so long, a spare thread begins it.
constexpr std::chrono::milliseconds kPatience(1);

class Grid {
 public:
  Grid(const KernelImage& image, const int64_t* arguments, int64_t blocks, const KernelJob* job)
      : image_(image), arguments_(arguments), blocks_(blocks), job_(job) {}

  void Run(Executor* executor) {
    const int threads =
        executor != nullptr ? static_cast<int>(std::min<int64_t>(executor->threads(), blocks_)) : 1;
    if (threads > 1) {
      executor->Run(threads, [this](int) { Work(); });
    } else {
      Work();
    }
    for (std::unique_lock lock(mutex_); !spares_.empty(); lock.lock()) {
      std::thread spare = std::move(spares_.back());
      spares_.pop_back();
      lock.unlock();
      spare.join();
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct Frame : BlockFrame {
    Grid* grid;
    Courier* courier;
    PhaseClock* clock = nullptr;
  };

  static void Copy(BlockFrame* frame, const TileRef* operands) {
    Courier* courier = static_cast<Frame*>(frame)->courier;
    courier != nullptr ? courier->Copy(operands[0], operands[1])
                       : CopyTile(operands[0], operands[1]);
  }

  static void Multiply(BlockFrame*, const TileRef* operands, int64_t accumulate) {
    MultiplyTiles(operands, accumulate != 0);
  }

  static void Notify(BlockFrame* frame, std::byte* signal, int64_t amount) {
    static_cast<Frame*>(frame)->courier->Notify(signal, amount);
  }

  static void Wait(BlockFrame* frame, std::byte* signal, int64_t least) {
    static_cast<Frame*>(frame)->courier->Flush();
    static_cast<Frame*>(frame)->grid->Await(signal, least);
  }

  static void Fail(BlockFrame*, const char* message) {
    throw Error(ErrorKind::kInvalidArgument, message);
  }

  void Await(std::byte* signal, int64_t least) {
    const auto start = std::chrono::steady_clock::now();
    while (!job_->HasArrived(signal, least)) {
      if (next_ >= blocks_) return job_->Wait(signal, least);
      std::this_thread::yield();
      if (std::chrono::steady_clock::now() - start < kPatience) continue;
      {
        const std::scoped_lock lock(mutex_);
        spares_.emplace_back([this] { Work(); });
      }
      return job_->Wait(signal, least);
    }
  }

  void Work() noexcept {
    try {
      thread_local Buffer memory;
      std::optional<Courier> courier;
      Frame frame = {
          {Copy, Multiply, Notify, Wait, Fail, memory.Reserve<std::byte>(image_.tile_bytes), 0,
           blocks_,
           [](BlockFrame*, const TileRef* tiles, Epilogue epilogue, void* context) {
             StreamProduct(tiles, epilogue, context);
           },
           [](BlockFrame*, const TileRef* tiles, int64_t count) {
             SortRows(tiles[0], tiles[1], count);
           },
           [](BlockFrame*, const TileRef* tiles, Update kind) {
             UpdateRows(tiles[0], tiles[1], tiles[2], kind);
           },
           [](BlockFrame*, const char* text, const TileRef* value) { PrintValue(text, value); },
           [](BlockFrame* own, const char* name) { static_cast<Frame*>(own)->clock->Enter(name); }},
          this,
          job_ != nullptr ? &courier.emplace(*job_) : nullptr};
      for (frame.block = next_++; frame.block < blocks_; frame.block = next_++) {
        PhaseClock clock;
        frame.clock = &clock;
        image_.run_block(&frame, arguments_);
      }
      if (courier) courier->Flush();
    } catch (const std::exception& error) {
      next_ = blocks_;
      const std::scoped_lock lock(mutex_);
      if (!error_) error_ = std::current_exception();
      // Blocks of any rank may be waiting for this one.
      if (job_ != nullptr) job_->Abort(error);
    }
  }

  const KernelImage& image_;
  const int64_t* arguments_;
  int64_t blocks_;
  const KernelJob* job_;
  std::atomic<int64_t> next_ = 0;
  std::mutex mutex_;
  std::vector<std::thread> spares_;
  std::exception_ptr error_;
};

}  // namespace

void RunGrid(const KernelImage& image, const int64_t* arguments, int64_t blocks, Executor* executor,
             const KernelJob* job) {
  Grid(image, arguments, blocks, job).Run(executor);
}

}  // namespace tileweave::internal
