// `tileweave run FILE.pto`: compiles a kernel for this CPU, and runs it on the simulator's
// arguments.
#include <dlfcn.h>

#include <chrono>
#include <thread>

#include "base/check.h"
#include "compiler/cpu/object_file.h"
#include "compiler/cpu/shared_library.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/launch_flags.h"
#include "compiler/driver/lift.h"
#include "launch/grid.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "runtime/threads/thread_pool.h"

namespace tileweave::pto {
namespace {

const internal::KernelImage& CompileAndLoad(ModuleOp kernel) {
  const std::string object = cpu::EmitNative(kernel, "", cpu::Stage::kObject);
  llvm::SmallString<64> folder;
  const std::error_code error = llvm::sys::fs::createUniqueDirectory("tileweave", folder);
  internal::Require(!error, "cannot make a temporary folder: {}", error.message());
  const auto cleanup =
      llvm::make_scope_exit([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  const std::string stem = std::string(folder) + "/kernel";
  WriteOutput(stem + ".o", object);
  cpu::LinkSharedLibrary(stem + ".o", stem + ".so");
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return *static_cast<const internal::KernelImage*>(dlsym(library, "tileweave_kernel"));
}

// A pointer that is given no array gets zeros, in the shape of its first view.
void MakeOtherArrays(SimOptions& options, func::FuncOp function, const Lifted& lifted) {
  for (const BlockArgument argument : function.getArguments()) {
    const size_t position = argument.getArgNumber();
    if (IsScalar(argument.getType()) || options.arguments.contains(position)) continue;
    const auto shape = lifted.shapes.find(position);
    internal::Require(
        shape != lifted.shapes.end() || argument.use_empty(),
        "no view tells the size of argument {}, so it needs an array: add --arg {}=FILE.npy",
        position, position);
    options.arguments[position] = {
        {{}, Zeros(argument, argument.use_empty() ? ArrayRef<int64_t>(0L) : shape->second)}};
  }
}

}  // namespace

int NativeCommand(ArrayRef<const char*> arguments) {
  PipelineFlags flags;
  LaunchFlags launch_flags;
  OutputFiles outputs;
  flags.Parse(
      "run", arguments,
      "Compiles a .pto kernel for this CPU, and runs it. Only `tileweave sim` checks its sync.");
  SimOptions options = launch_flags.Options();
  outputs.Read(options);
  if (options.outputs.empty())
    throw UsageError("nothing would come of the run: add --out INDEX=FILE.npy");
  if (options.ranks > 1 || !launch_flags.steps.empty() || flags.UsesVpto())
    throw UsageError("--ranks, --max-steps and the register level are for `tileweave sim`");

  Compilation compilation(flags);
  llvm::json::Object fields;
  bool has_failed = false;
  const bool ok = compilation.Run(false) && compilation.Then([&] {
    outputs.Check("", flags.file, 1);
    launch_flags.ReadArguments(options);
    Machine machine(compilation.module(), options);
    const Launch launch = OnlyLaunch(machine);
    std::vector<std::string> remarks;
    // The first binding only checks what was given.
    BindMemory(machine, launch, remarks);
    const SmallVector<Datum> values = BindArguments(machine, launch.main(), 0, 0, 0, &remarks);
    const ArrayRef<Datum> scalars = values;
    const Lifted lifted = Lift(machine, launch, &scalars);
    MakeOtherArrays(options, launch.main(), lifted);
    machine.global.clear();
    BindMemory(machine, launch, remarks);
    std::vector<int64_t> words;
    for (auto& [key, memory] : machine.global)
      words.insert(words.end(), {reinterpret_cast<int64_t>(memory.data.data()), memory.limit});

    // Linking resets the flags.
    const bool is_json = flags.json;
    const internal::KernelImage& image = CompileAndLoad(*lifted.module);
    flags.json.setValue(is_json);
    internal::ThreadPool pool(std::min<int>(options.blocks, std::thread::hardware_concurrency()),
                              true, [](int) {});
    const auto start = std::chrono::steady_clock::now();
    try {
      internal::RunGrid(image, words.data(), options.blocks, &pool, nullptr);
    } catch (const Error& error) {
      if (is_json) throw;
      // It starts with its place in the file.
      llvm::errs() << error.what() << '\n';
      has_failed = true;
      return;
    }
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    for (const size_t position : options.outputs)
      outputs.Write(position, {OutputOf(machine, launch, position, 0, remarks)});
    fields["microseconds"] = time.count();
    if (is_json) return;
    for (const std::string& remark : remarks) llvm::outs() << remark << '\n';
    llvm::outs() << fmt::format("ran in {:.0f} us on this CPU; `tileweave sim` checks its sync\n",
                                time.count());
  });
  return compilation.Finish(ok && !has_failed, std::move(fields));
}

}  // namespace tileweave::pto
