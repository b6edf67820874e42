#include "compiler/driver/pipeline.h"

#include "base/check.h"
#include "base/text.h"
#include "compiler/driver/source.h"
#include "compiler/ir/import/subsets.h"
#include "compiler/ir/import/upgrade_memrefs.h"
#include "compiler/ir/program.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/passes.h"
#include "compiler/tile/dialect.h"
#include "compiler/to_vpto/to_vpto.h"
#include "compiler/vpto/verify.h"
#include "mlir/IR/Verifier.h"

namespace tileweave::pto {
namespace {

constexpr int kJsonVersion = 1;

void ExpectOneOf(const CommandFlag<std::string>& flag, StringRef allowed) {
  if (flag.getNumOccurrences() == 0 || llvm::is_contained(Words(allowed), StringRef(flag).lower()))
    return;
  throw UsageError(fmt::format("--{} is '{}', but must be one of: {}", flag.ArgStr,
                               internal::Printable(flag.getValue()),
                               fmt::join(Words(allowed), ", ")));
}

// Another compiler's choice of what to fuse binds nobody.
void InlineFusionRegions(ModuleOp top) {
  top->walk([](FusionRegionOp region) {
    Block& body = region.getRegion().front();
    region->replaceAllUsesWith(body.back().getOperands());
    body.back().erase();
    region->getBlock()->getOperations().splice(region->getIterator(), body.getOperations());
    region->erase();
  });
}

}  // namespace

int ExitStatusOf(const std::exception& error) {
  if (*error.what() != '\0') llvm::errs() << "tileweave: error: " << error.what() << '\n';
  return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
}

llvm::cl::OptionCategory& FlagCategory() {
  static llvm::cl::OptionCategory category("Flags");
  return category;
}

void PipelineFlags::Parse(StringRef command, ArrayRef<const char*> arguments, StringRef overview) {
  const std::string name = "tileweave " + command.str();
  SmallVector<const char*> line = {name.c_str()};
  llvm::append_range(line, arguments);
  llvm::cl::HideUnrelatedOptions(FlagCategory());
  llvm::cl::SetVersionPrinter(
      [](llvm::raw_ostream& out) { out << "tileweave " TILEWEAVE_VERSION "\n"; });
  if (!llvm::cl::ParseCommandLineOptions(line.size(), line.data(), overview, &llvm::errs()))
    throw UsageError("");
  ExpectOneOf(arch, "a2 a3 a2a3 a5");
  ExpectOneOf(level, "level1 level2 level3");
  ExpectOneOf(planner, "legacy modern");
  ExpectOneOf(backend, "emitc vpto");
  ExpectOneOf(scheduler, "off analyze on");
  if (unsigned ids = 0; event_ids.getNumOccurrences() > 0 &&
                        (StringRef(event_ids).getAsInteger(10, ids) || ids == 0)) {
    throw UsageError(fmt::format("--{} is '{}', but must be a positive number", event_ids.ArgStr,
                                 internal::Printable(event_ids.getValue())));
  }
  const bool refuses_sync = insert_sync.getNumOccurrences() > 0 && !insert_sync;
  if (insert_sync + graph_sync + token_sync + drain_always > 1)
    throw UsageError("give only one way of inserting sync");
  if (refuses_sync && InsertsSync())
    throw UsageError("--enable-insert-sync=false contradicts a flag that inserts sync");
}

bool PipelineFlags::InsertsSync() const {
  return (insert_sync.getNumOccurrences() > 0 ? insert_sync : syncs_by_default) || explain_sync ||
         graph_sync || token_sync || drain_always;
}

std::vector<std::string> PipelineFlags::Ignored() const {
  std::vector<std::string> sentences;
  for (const auto& [name, option] : llvm::cl::getRegisteredOptions()) {
    if (option->getNumOccurrences() == 0) continue;
    const auto say = [&, flag = name](StringRef what) {
      sentences.push_back(fmt::format("{}{} {}", flag.size() == 1 ? "-" : "--", flag, what));
    };
    if ((option == &graph_sync && graph_sync) || (option == &token_sync && token_sync)) {
      say("is taken as --enable-insert-sync: there is one way to choose flags and barriers");
    } else if (option->getOptionHiddenFlag() == llvm::cl::ReallyHidden) {
      // These include the options that LLVM's libraries bring along.
      say("is accepted for the sake of build scripts, but is ignored");
    } else if ((option == &event_ids || option == &distinct) && (!InsertsSync() || drain_always)) {
      say("is ignored, since no flags are inserted");
    } else if ((option == &fusion || name.starts_with("vpto-")) && !UsesVpto()) {
      say("is ignored without --pto-backend=vpto");
    } else if (option->getNumOccurrences() > 1 &&
               option->getNumOccurrencesFlag() == llvm::cl::Optional) {
      say("is given more than once, and all but the last are ignored");
    }
  }
  llvm::sort(sentences);
  return sentences;
}

Compilation::Compilation(const PipelineFlags& flags)
    : flags_(flags),
      context_(MLIRContext::Threading::DISABLED),
      diagnostics_(context_, sources_, SourceLabel(flags.file), flags.json) {
  mlir::DialectRegistry registry;
  RegisterDialects(registry);
  RegisterRegisterLevel(registry);
  tile::RegisterDialects(registry);
  context_.appendDialectRegistry(registry);
}

bool Compilation::Then(llvm::function_ref<void()> step) {
  try {
    return succeeded(Reporting(step));
  } catch (const Error& error) {
    if (!flags_.json) throw;
    mlir::emitError(mlir::UnknownLoc::get(&context_), error.what());
    return false;
  }
}

void Compilation::ChooseTarget() {
  const auto name =
      mlir::StringAttr::get(&context_, ParseArch(flags_.arch) == Arch::kA5 ? "a5" : "a3");
  module_->walk([&](ModuleOp each) {
    if (!flags_.arch.empty() && (each == *module_ || each->hasAttr("pto.target_arch") ||
                                 each->hasAttr("pto.device-spec"))) {
      each->setAttr("pto.target_arch", name);
    }
  });
  for (const CommandFlag<bool>* flag : {&flags_.token_sync, &flags_.fusion}) {
    internal::Require(!*flag || TargetOf(*module_) == Arch::kA5, "--{} needs --pto-arch=a5",
                      flag->ArgStr);
  }
}

bool Compilation::Parse() {
  for (const std::string& sentence : flags_.Ignored())
    mlir::emitWarning(mlir::UnknownLoc::get(&context_), sentence);
  const bool read = Then([&] {
    module_ = ReadSource(flags_.file, context_, sources_);
    if (!module_) return;
    ChooseTarget();
    UpgradeMemrefs(*module_);
  });
  return read && module_ && succeeded(mlir::verify(*module_)) && Then([&] {
           SizeSubsets(*module_);
           StructureControlFlow(*module_);
         });
}

bool Compilation::Read() {
  return Parse() && succeeded(Verify(*module_)) && succeeded(VerifyRegisterLevel(*module_));
}

bool Compilation::ReadKernel() {
  return Then([&] { module_ = ReadSource(flags_.file, context_, sources_); }) && module_ &&
         succeeded(mlir::verify(*module_));
}

bool Compilation::Run(bool check_flags) {
  return Read() && Then([&] {
           if (Functions(*module_).all().empty())
             throw Refusal{module_->getLoc(), "the file has no function"};
           InlineFusionRegions(*module_);
           if (check_flags) CheckFlags(*module_, flags_.InsertsSync());
           if (flags_.distinct) DeclareArgumentsDistinct(*module_);
           PlanMemory(*module_, StringRef(flags_.level).lower() == "level3" ? Addresses::kGiven
                                                                            : Addresses::kPlanned);
           if (flags_.InsertsSync()) AddSync();
         }) &&
         (!flags_.UsesVpto() ||
          (Then([&] { LowerToRegisters(); }) && succeeded(VerifyRegisterLevel(*module_))));
}

void Compilation::AddSync() {
  if (Operation* first = FirstRegisterUse(*module_); first != nullptr) {
    mlir::emitWarning(
        first->getLoc(),
        "no sync is inserted for the register level; `tileweave sim` checks the file's own");
  }
  unsigned ids = kNumEventIds;
  if (!flags_.event_ids.empty()) ids = std::stoul(flags_.event_ids);
  InsertSync(*module_, {static_cast<int>(std::min<unsigned>(ids, kNumEventIds)),
                        flags_.explain_sync, flags_.drain_always});
}

void Compilation::LowerToRegisters() {
  const StringRef mode = flags_.scheduler;
  for (Operation* op : Descendants(*module_)) {
    const bool needs_registers =
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TileType, RegisterType>);
    Expect(!needs_registers || TargetOf(op) == Arch::kA5, op,
           "--pto-backend=vpto needs --pto-arch=a5 for it, since only A5 has vector registers");
  }
  LowerTiles(*module_, flags_.fusion);
  LowerVmi(*module_);
  Simplify(*module_);
  if (mode.equals_insensitive("off")) {
    if (flags_.trace_schedule)
      mlir::emitWarning(module_->getLoc(), "the scheduler is off, so there is no trace");
    return;
  }
  const mlir::OwningOpRef<ModuleOp> copy =
      mode.equals_insensitive("analyze") ? module_->clone() : ModuleOp();
  const std::string report = Schedule(
      copy ? *copy : *module_,
      {flags_.recompute || flags_.recompute.getNumOccurrences() == 0, flags_.trace_schedule});
  if (copy || flags_.trace_schedule) llvm::errs() << report;
}

int Compilation::Finish(bool ok, llvm::json::Object fields) {
  if (flags_.json) {
    fields["version"] = kJsonVersion;
    fields["ok"] = ok;
    fields["diagnostics"] = diagnostics_.TakeJson();
    llvm::outs() << llvm::json::Value(std::move(fields)) << '\n';
  }
  return ok ? 0 : 1;
}

}  // namespace tileweave::pto
