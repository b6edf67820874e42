// The tileweave command. Exit status: 0 success; 1 rejected input, a failed check or a failed rank;
// 2 wrong usage.
#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>

#include <cstdlib>
#include "base/check.h"
#include "base/text.h"
#include "cli/collective_cases.h"
#include "cli/commands.h"
#include "cli/shapes_file.h"
#include "runtime/start/launcher_env.h"
#include "runtime/start/settings.h"

namespace tileweave::cli {
namespace {

using internal::ParseInteger;

constexpr std::array kTypes = {DType::kFp32, DType::kBf16, DType::kFp16};
constexpr std::string_view kAllOperators = "all";

// Values are kept as text, so that all are checked, and refused, in the same words.
struct Flags {
  std::string op;
  std::optional<std::string> ranks, trace, m, k, n, shapes, data_dir, threads, heap, timeout;
  std::string dtype = "fp32";
  std::optional<std::string> weights, activations, experts, top_k;
  std::optional<std::string> seconds;
  std::vector<std::string> bytes;
  std::vector<std::string> command;
  bool json = false;
};

std::vector<std::string> OperatorNames(bool with_collectives) {
  std::vector<std::string> names = {std::string(kAllOperators)};
  for (int op = 0; op < kNumOperators; ++op) names.emplace_back(Name(static_cast<Operator>(op)));
  if (!with_collectives) return names;
  for (const CollectiveCase& collective : CollectiveCases()) names.emplace_back(collective.name);
  return names;
}

CLI::Validator IsFormatFor(internal::FormatUse use) {
  const std::vector<std::string_view> names = internal::FormatNames(use);
  return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case);
}

void AddTrace(CLI::App& command, Flags& flags) {
  command.add_option("--trace", flags.trace, "Write a timeline of all ranks, for Perfetto")
      ->type_name("FILE");
}

void AddJobFlags(CLI::App& command, Flags& flags, bool with_collectives) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return command.add_option(name, value, help)->type_name(type);
  };
  const auto same_name = [](std::string name) {
    std::erase_if(name, [](char c) { return c == '-' || c == '_'; });
    return internal::ToLower(name);
  };
  add("OP", flags.op, "NAME", "What to run; `all` is the first three operators")
      ->required()
      ->transform(CLI::IsMember(OperatorNames(with_collectives), same_name));
  add("--ranks", flags.ranks, "R",
      "How many processes to start; omit it under torchrun, mpirun or srun");
  AddTrace(command, flags);
  CLI::Option* m = add("--m", flags.m, "M", "Rows of each rank's a");
  CLI::Option* k = add("--k", flags.k, "K", "Columns of each rank's a, and rows of its b");
  CLI::Option* n = add("--n", flags.n, "N", "Columns of each rank's b");
  add("--shapes", flags.shapes, "FILE.csv", "A table with columns M, K and N")->excludes(m, k, n);
  add("--dtype", flags.dtype, "TYPE", "Of operands and results; fp32 by default")
      ->transform(CLI::IsMember({"fp32", "bf16", "fp16"}, CLI::ignore_case));
  add("--weights", flags.weights, "FORMAT", "Pack b in this format; by default in TYPE")
      ->transform(IsFormatFor(internal::FormatUse::kRoundedWeight));
  add("--activations", flags.activations, "FORMAT", "Quantize a first")
      ->transform(IsFormatFor(internal::FormatUse::kActivations));
  add("--experts", flags.experts, "E", "Of all ranks, for the MoE operators; 8 by default");
  add("--top-k", flags.top_k, "COUNT", "Experts for each token; 2 by default");
  add("--threads", flags.threads, "T", "Per rank; by default the ranks divide the cores");
  add("--heap", flags.heap, "SIZE", "Shared memory per rank, such as 256M; 64M by default");
  add("--timeout", flags.timeout, "SECONDS", "The longest that a rank waits; 300 by default");
  command.add_flag("--json", flags.json, "Print one JSON object instead of text");
}

int ParseRanks(const Flags& flags) {
  if (flags.ranks)
    return static_cast<int>(ParseInteger("--ranks", *flags.ranks, 1, internal::kMaxRanks));
  const internal::LaunchInfo launch = internal::ReadLauncherEnvironment();
  if (launch.size == 1 && launch.rendezvous.empty())
    throw CLI::RequiredError("without a launcher such as torchrun or mpirun, a number for --ranks");
  return launch.size;
}

DType ParseType(const Flags& flags) {
  return *std::ranges::find(kTypes, flags.dtype, [](DType type) { return tileweave::Name(type); });
}

JobFlags ParseJob(const Flags& flags) {
  JobFlags job = {.ranks = ParseRanks(flags), .own_rank = {}, .options = {}, .json = flags.json};
  if (!flags.ranks) job.own_rank = internal::ReadLauncherEnvironment().rank;
  if (flags.threads) {
    job.options.threads = ParseInteger("--threads", *flags.threads, 1, internal::kMaxThreads);
  }
  if (flags.heap) job.options.heap_bytes = internal::ParseBytes("--heap", *flags.heap);
  if (flags.timeout) {
    job.options.timeout = internal::Seconds(internal::ParseSeconds("--timeout", *flags.timeout));
  }
  return job;
}

std::vector<Shape> ParseShapes(const Flags& flags) {
  if (flags.shapes) return ReadShapes(*flags.shapes);
  if (!flags.m || !flags.k || !flags.n) {
    throw CLI::ValidationError("give all of --m, --k and --n, or else --shapes");
  }
  return {{ParseInteger("--m", *flags.m, 0, kMaxDimension),
           ParseInteger("--k", *flags.k, 0, kMaxDimension),
           ParseInteger("--n", *flags.n, 0, kMaxDimension)}};
}

Workload ParseWorkload(const Flags& flags, Operator op, const Shape& shape) {
  Workload workload = {op, shape, ParseType(flags), ParseRanks(flags)};
  if (flags.weights) workload.weights = tileweave::FormatNamed(*flags.weights);
  if (flags.activations) workload.activations = tileweave::FormatNamed(*flags.activations);
  if (workload.IsMoe()) {
    workload.experts = ParseInteger("--experts", flags.experts.value_or("8"), 1, 1 << 16);
    workload.top_k = ParseInteger("--top-k", flags.top_k.value_or("2"), 1, 1 << 10);
  } else if (flags.experts || flags.top_k) {
    throw CLI::ValidationError("--experts and --top-k are only for the MoE operators");
  }
  workload.Check();
  return workload;
}

std::vector<Workload> ParseWorkloads(const Flags& flags) {
  std::vector<Workload> workloads;
  for (const Shape& shape : ParseShapes(flags)) {
    for (int i = 0; i < kNumOperators; ++i) {
      const auto op = static_cast<Operator>(i);
      if (flags.op == kAllOperators ? std::ranges::count(kOperators, op) > 0 : flags.op == Name(op))
        workloads.push_back(ParseWorkload(flags, op, shape));
    }
  }
  return workloads;
}

int Bench(const Flags& flags) {
  const double seconds = internal::ParseSeconds("--seconds", flags.seconds.value_or("1"));
  if (std::ranges::count(CollectiveCases(), flags.op, &CollectiveCase::name) == 0) {
    if (!flags.bytes.empty()) throw CLI::ValidationError("--bytes is only for collectives");
    return BenchFused(ParseJob(flags), ParseWorkloads(flags), seconds);
  }
  if (flags.m || flags.k || flags.n || flags.shapes || flags.weights || flags.activations ||
      flags.experts || flags.top_k) {
    throw CLI::ValidationError(flags.op + " takes --bytes, not shapes or formats");
  }
  std::vector<size_t> sizes(flags.bytes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = internal::ParseBytes("--bytes", flags.bytes[i]);
  }
  if (sizes.empty()) sizes = {8, 1 << 10, 16 << 10, 128 << 10, 1 << 20, 32 << 20};
  return BenchCollective(ParseJob(flags), flags.op, sizes, ParseType(flags), seconds);
}

bool IsKernelFile(std::string_view word) {
  const std::string extension = internal::ToLower(std::filesystem::path(word).extension().string());
  return extension == ".pto" || extension == ".mlirbc";
}

int Main(int argc, char** argv) {
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (argc > 0 && std::filesystem::path(argv[0]).filename() == "ptoas") {
    std::vector<char*> words(argv, argv + argc + 1);
    words.insert(words.begin() + 1, const_cast<char*>("ptoas"));
    BecomeCompiler(words.data());
  }
  if (first == "compile" || first == "sim" || first == "ptoas") BecomeCompiler(argv);
  if (first == "run" && std::any_of(argv + 2, argv + argc, IsKernelFile)) BecomeCompiler(argv);
  if (first == "op") BecomePython("tileweave.workflow._command", {argv + 2, argv + argc});
  Flags flags;
  CLI::App app("Kernels that compute and communicate at once.", "tileweave");
  app.set_version_flag("--version", "tileweave " TILEWEAVE_VERSION);
  app.require_subcommand(0, 1);

  std::vector<std::string> chat_arguments(2);
  std::optional<std::string> prompt;
  CLI::App* chat = app.add_subcommand("chat", "Talk to a language model");
  chat->add_option("MODEL", chat_arguments[0], "A name on the Hub, a folder or a GGUF file")
      ->required();
  const CLI::Option* chat_ranks =
      chat->add_option("--ranks", flags.ranks,
                       "How many processes; by default one for each NUMA node")
          ->type_name("R");
  chat->add_option("--prompt", prompt, "Answer this, and end")->type_name("TEXT");
  chat->add_option("--weight-format", chat_arguments[1], "Quantize the weights, as to q8_0 or q4_k")
      ->type_name("F");

  CLI::App* run = app.add_subcommand(
      "run", "Run a fused operator and check it against float64; or FILE.pto on this CPU");
  AddJobFlags(*run, flags, false);
  run->add_option("--data-dir", flags.data_dir,
                  "Read rank_R_a.bin and rank_R_b.bin (raw, row-major), and write output.bin")
      ->type_name("DIR");

  CLI::App* bench = app.add_subcommand("bench", "Time a fused operator or a collective");
  AddJobFlags(*bench, flags, true);
  bench->add_option("--bytes", flags.bytes, "Sizes for a collective, such as 8,16K,32M")
      ->type_name("SIZES")
      ->delimiter(',')
      ->allow_extra_args(false);
  bench->add_option("--seconds", flags.seconds, "Time to spend on each case; 1 by default")
      ->type_name("SECONDS");

  CLI::App* tune =
      app.add_subcommand("tune", "Find and store the best rounds for a fused operator");
  AddJobFlags(*tune, flags, false);
  tune->add_option("--seconds", flags.seconds, "Time to spend on each case; 10 by default")
      ->type_name("SECONDS");

  CLI::App* launch = app.add_subcommand("launch", "Start the ranks of a program on this host");
  launch->add_option("--ranks", flags.ranks, "How many processes to start")
      ->type_name("R")
      ->required();
  AddTrace(*launch, flags);
  launch->add_option("PROGRAM", flags.command, "The program and its arguments, after --")
      ->required();

  app.add_subcommand("compile", "Compile a .pto file to C++ for Ascend NPUs");
  app.add_subcommand("ptoas", "The same, with the flags and the exit status of PTOAS");
  app.add_subcommand("sim", "Run a .pto kernel without an NPU, and find its races and deadlocks");

  app.add_subcommand("op", "Start, check, review, measure and tune an operator");

  CLI::App* info = app.add_subcommand("info", "Show the CPU, kernels, NUMA layout and transports");
  info->add_flag("--json", flags.json, "Print one JSON object instead of text");
  const CLI::Option* info_ranks =
      info->add_option(
              "--ranks", flags.ranks,
              "Show each rank's host, cores and link instead: of a launcher's job, or of R "
              "started here")
          ->expected(0, 1)
          ->type_name("[R]");

  // What follows "--" is the program's, and must reach it untouched by the parser.
  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view("--"));
  const bool split =
      argc > 1 && argv[1] == launch->get_name() && dashes != end && dashes + 1 != end;
  if (split) launch->remove_option(launch->get_option("PROGRAM"));
  try {
    app.parse(split ? static_cast<int>(dashes - argv) : argc, argv);
    if (split) flags.command.assign(dashes + 1, end);
    if (flags.trace) setenv("TILEWEAVE_TRACE", flags.trace->c_str(), 1);
    if (prompt) chat_arguments.push_back(*prompt);
    if (*chat)
      return Chat(*chat_ranks ? std::optional(ParseRanks(flags)) : std::nullopt, chat_arguments);
    if (*tune)
      return Tune(ParseJob(flags), ParseWorkloads(flags),
                  internal::ParseSeconds("--seconds", flags.seconds.value_or("10")));
    if (*run) return Run(ParseJob(flags), ParseWorkloads(flags), flags.data_dir);
    if (*bench) return Bench(flags);
    if (*launch) return Launch(ParseRanks(flags), flags.command);
    if (*info_ranks) {
      if (flags.ranks.value_or("").empty()) flags.ranks.reset();
      return RanksInfo(ParseJob(flags));
    }
    if (*info) return Info(flags.json);
    std::fputs(app.help().c_str(), stderr);
    return 2;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
}

}  // namespace
}  // namespace tileweave::cli

int main(int argc, char** argv) {
  try {
    const int status = tileweave::cli::Main(argc, argv);
    if (std::fflush(stdout) != 0) tileweave::internal::ThrowErrno("cannot write the output");
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tileweave: error: %s\n", error.what());
    return 1;
  }
}
