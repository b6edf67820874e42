// The flags and the steps that `compile` and `sim` share.
#pragma once

#include "compiler/driver/diagnostics.h"
#include "llvm/Support/CommandLine.h"

namespace tileweave::pto {

// Wrong usage of the command, with exit status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Prints its message too.
int ExitStatusOf(const std::exception& error);

llvm::cl::OptionCategory& FlagCategory();

template <typename T>
struct CommandFlag : llvm::cl::opt<T> {
  // One without help is accepted for the sake of existing build scripts, and gets a warning.
  CommandFlag(StringRef name, StringRef help, StringRef value = "")
      : llvm::cl::opt<T>(name, llvm::cl::desc(help), llvm::cl::value_desc(value),
                         llvm::cl::cat(FlagCategory()),
                         help.empty() ? llvm::cl::ReallyHidden : llvm::cl::NotHidden) {}
};

struct PipelineFlags {
  // Reads the command line into these and all other flags that exist. Throws UsageError.
  void Parse(StringRef command, ArrayRef<const char*> arguments, StringRef overview);
  bool InsertsSync() const;
  bool UsesVpto() const {
    return backend.empty() ? emits_vpto : StringRef(backend).equals_insensitive("vpto");
  }
  // A sentence for each option on the command line that does not do what it says.
  std::vector<std::string> Ignored() const;

  bool syncs_by_default = false, emits_vpto = false;

  llvm::cl::opt<std::string> file{llvm::cl::Positional, llvm::cl::desc("FILE.pto"),
                                  llvm::cl::Required, llvm::cl::cat(FlagCategory())};
  CommandFlag<std::string> arch{"pto-arch", "The target; by default the file's, or else a3",
                                "a2|a3|a5"};
  CommandFlag<std::string> level{"pto-level",
                                 "With level3 the file gives the addresses; level2 by default",
                                 "level1|level2|level3"};
  CommandFlag<bool> insert_sync{
      "enable-insert-sync", "Insert missing flags and barriers: by default in compile, not in sim"};
  CommandFlag<bool> explain_sync{"explain-sync",
                                 "Insert sync, and say which hazard each flag and barrier is for"};
  CommandFlag<bool> drain_always{"enable-inject-barrier-all-sync",
                                 "Drain all pipes before each instruction instead"};
  CommandFlag<bool> distinct{
      "distinct-pointers",
      "Declare that no output overlaps another argument, as llvm.noalias does"};
  CommandFlag<bool> json{"json", "Print one JSON object instead of text"};
  CommandFlag<std::string> event_ids{"graph-sync-solver-event-id-max",
                                     "Use no more event ids for each pair of pipes", "N"};

  CommandFlag<std::string> backend{
      "pto-backend", "With vpto, lower VMI and tile ops to the register level", "emitc|vpto"};
  CommandFlag<bool> fusion{"enable-op-fusion", "With vpto, join chains of tile ops into one loop"};
  CommandFlag<std::string> scheduler{
      "vpto-scheduler", "Reorder the ops of vector scopes, or only report; on by default",
      "off|analyze|on"};
  CommandFlag<bool> recompute{"vpto-scheduler-remat",
                              "Recompute cheap vectors where registers run out; true by default"};
  CommandFlag<bool> trace_schedule{"vpto-scheduler-trace",
                                   "Report each op's cycle and dependences"};
  CommandFlag<bool> graph_sync{"enable-graph-sync-solver", ""}, token_sync{"enable-bufid_sync", ""},
      no_layouts{"disable-infer-layout", ""}, trace_pointers{"emit-addptr-trace", ""},
      by_size{"plan-memory-order-by-size", ""}, shapes{"enable-shape-inference", ""};
  CommandFlag<std::string> planner{"plan-memory-impl", ""}, cann{"cann-output-version", ""};
};

// A file on its way through the compiler.
class Compilation {
 public:
  explicit Compilation(const PipelineFlags& flags);

  // Reads, and turns other spellings into ours. False after diagnostics.
  bool Parse();
  // That, and verifies.
  bool Read();
  // The same, for a kernel of the tile dialect.
  bool ReadKernel();
  // Reads, plans and syncs; and lowers to VPTO if that is asked for.
  bool Run(bool check_flags = true);
  // Runs a further step, and turns what it throws into a diagnostic.
  bool Then(llvm::function_ref<void()> step);

  ModuleOp module() const { return *module_; }
  // Prints the JSON object, if that was asked for, and gives the exit status.
  int Finish(bool ok, llvm::json::Object fields);

 private:
  void ChooseTarget();
  void AddSync();
  void LowerToRegisters();

  const PipelineFlags& flags_;
  MLIRContext context_;
  llvm::SourceMgr sources_;
  Diagnostics diagnostics_;
  mlir::OwningOpRef<ModuleOp> module_;
};

}  // namespace tileweave::pto
