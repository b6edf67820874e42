#include "bridge/program.h"

#include <algorithm>
#include <deque>

#include "base/check.h"
#include "base/kernel_call.h"
#include "compute/matmul.h"
#include "launch/grid.h"
#include "runtime/threads/crew.h"

namespace tileweave::bridge {
namespace {

// Less than this takes no longer than handing it to a thread that is spinning.
constexpr int64_t kLeastWorkOfBlock = 1 << 15;
constexpr int64_t kMostBlocksPerThread = 16;

constexpr size_t kHeaderWords = sizeof(internal::KernelCall) / sizeof(int64_t);

void Multiply(const ConstMatrixView& a, std::optional<Format> activations,
              std::span<const Program::Term> terms, Executor& threads) {
  const internal::Input input("a", a, activations, &threads);
  std::deque<internal::Operands> operands;
  std::deque<internal::MatrixSink> sinks;
  std::vector<internal::BlockAndSink> blocks;
  for (const Program::Term& term : terms) {
    const internal::Operands& own =
        operands.emplace_back(input.view(), term.b, MatmulOptions{.bias = term.bias});
    const MatrixView out = term.out.Slice(0, a.rows, 0, term.out.cols);
    own.CheckOutput("out", out, a.rows, own.weight().cols());
    blocks.push_back({{{0, a.rows}, {0, out.cols}, &own.weight()}, &sinks.emplace_back(out, own)});
  }
  internal::ComputeBlocks(blocks, internal::MatrixSource(input.view()), &threads);
}

}  // namespace

void Program::Need(size_t variable) { variables_ = std::max(variables_, variable + 1); }

void Program::Add(size_t count, std::function<void(int64_t, Executor&)> call) {
  Need(count);
  nodes_.push_back({count, [call = std::move(call)](int64_t rows, Variables, Executor& threads) {
                      call(rows, threads);
                    }});
}

void Program::AddLaunch(size_t count, Launch launch) {
  Need(std::max(count, launch.work));
  for (const auto& [word, variable] : launch.patches) {
    internal::Require(word >= kHeaderWords && word < launch.words.size(), "word {} is no argument",
                      word);
    Need(variable);
  }
  std::vector<int64_t> words = launch.words;
  nodes_.push_back(
      {count, [launch = std::move(launch), words = std::move(words)](
                  int64_t /*rows*/, Variables variables, Executor& threads) mutable {
         for (const auto& [word, variable] : launch.patches)
           words[word] = launch.words[word] + variables[variable];
         const auto& call = *reinterpret_cast<const internal::KernelCall*>(words.data());
         const int64_t most = threads.threads() > 1 ? kMostBlocksPerThread * threads.threads() : 1;
         const int64_t worth = variables[launch.work] * launch.cost / kLeastWorkOfBlock;
         internal::RunGrid(*call.image, words.data() + kHeaderWords,
                           call.blocks > 0 ? call.blocks : std::clamp<int64_t>(worth, 1, most),
                           &threads, nullptr);
       }});
}

void Program::AddProducts(size_t count, const ConstMatrixView& a, std::optional<Format> activations,
                          std::vector<Term> terms) {
  Add(count, [=, terms = std::move(terms)](int64_t rows, Executor& threads) {
    internal::Require(rows <= a.rows, "a product has room for {} rows, not {}", a.rows, rows);
    Multiply(a.Slice(0, rows, 0, a.cols), activations, terms, threads);
  });
}

Executor* Program::CurrentThreads() { return internal::OwnCrew(); }

std::optional<size_t> Program::Run(Variables variables, Executor& threads, size_t first,
                                   std::chrono::nanoseconds slice) {
  internal::Require(variables.size() >= variables_, "the program has {} variables, not {}",
                    variables_, variables.size());
  const auto start = std::chrono::steady_clock::now();
  size_t next = first;
  internal::WithCrew(threads, [&](Executor& crew) {
    while (next < nodes_.size()) {
      const Node& node = nodes_[next++];
      if (const int64_t rows = variables[node.count]; rows > 0) node.call(rows, variables, crew);
      if (std::chrono::steady_clock::now() - start >= slice) return;
    }
  });
  return next < nodes_.size() ? std::optional(next) : std::nullopt;
}

}  // namespace tileweave::bridge
