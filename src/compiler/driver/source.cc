#include "compiler/driver/source.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/check.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "compiler/driver/limits.h"
#include "compiler/ir/dialect.h"
#include "llvm/Support/ConvertUTF.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"

namespace tileweave::pto {
namespace {

using internal::Require;
using internal::UniqueFd;

constexpr rlim_t kDecoderSeconds = 20, kDecoderBytes = rlim_t{6} << 30;

std::string ReadAll(int fd, const std::string& label) {
  std::string content;
  std::array<char, 1 << 16> chunk;
  while (true) {
    const ssize_t count = read(fd, chunk.data(), chunk.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) internal::ThrowErrno("cannot read " + label);
    content.append(chunk.data(), std::max<ssize_t>(count, 0));
    Require(content.size() <= kMaxSourceBytes, "{} has more than {} MiB", label,
            kMaxSourceBytes >> 20);
  }
}

// Writes the module's text, or else why there is none, and ends the process.
[[noreturn]] void Decode(const std::string& bytecode, MLIRContext& context, int fd) {
  for (const auto& [resource, most] :
       {std::pair(RLIMIT_CPU, kDecoderSeconds), std::pair(RLIMIT_AS, kDecoderBytes),
        std::pair(RLIMIT_CORE, rlim_t{0})}) {
    const rlimit limit = {most, most};
    setrlimit(resource, &limit);
  }
  for (const int signal_number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE})
    signal(signal_number, SIG_DFL);
  close(STDERR_FILENO);
  llvm::raw_fd_ostream out(fd, false);
  std::string problem;
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic& diagnostic) {
    if (problem.empty()) problem = diagnostic.str();
  });
  Block block;
  const bool read = succeeded(mlir::readBytecodeFile(llvm::MemoryBufferRef(bytecode, ""), &block,
                                                     mlir::ParserConfig(&context, false)));
  if (!read) out << problem;
  if (read && !block.empty())
    block.front().print(out, mlir::OpPrintingFlags().printGenericOpForm().enableDebugInfo());
  out.flush();
  _exit(read ? 0 : 1);
}

// MLIR's reader trusts its input, so a process of its own turns bytecode into text.
std::string BytecodeToText(const std::string& bytecode, MLIRContext& context,
                           const std::string& label) {
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_CLOEXEC) != 0) internal::ThrowErrno("cannot make a pipe");
  const UniqueFd from(ends[0]);
  const pid_t child = fork();
  if (child < 0) internal::ThrowErrno("cannot start the bytecode reader");
  if (child == 0) {
    close(ends[0]);
    Decode(bytecode, context, ends[1]);
  }
  close(ends[1]);
  std::string text = ReadAll(from.get(), label);
  int status = 0;
  waitpid(child, &status, 0);
  Require(status == 0, "{} is damaged or unsupported MLIR bytecode{}{}", label,
          WIFEXITED(status) ? ": " : "", WIFEXITED(status) ? internal::Printable(text, 300) : "");
  return text;
}

std::string ToUtf8(std::string content, const std::string& label) {
  if (llvm::hasUTF16ByteOrderMark({content.data(), content.size()})) {
    std::string converted;
    Require(llvm::convertUTF16ToUTF8String({content.data(), content.size()}, converted),
            "{} is damaged UTF-16", label);
    content = std::move(converted);
  }
  if (content.starts_with("\xEF\xBB\xBF")) content.erase(0, 3);
  Require(content.find('\0') == std::string::npos,
          "{} holds zero bytes, so it is neither UTF-8 text nor MLIR bytecode", label);
  if (content.find('\n') == std::string::npos) std::ranges::replace(content, '\r', '\n');
  return content;
}

Location PositionOf(llvm::SMLoc at, llvm::SourceMgr& sources, MLIRContext& context) {
  const auto& source = sources.getBufferInfo(1);
  const unsigned line = source.getLineNumber(at.getPointer());
  return mlir::FileLineColLoc::get(&context, source.Buffer->getBufferIdentifier(), line,
                                   at.getPointer() - source.getPointerForLineNumber(line) + 1);
}

// MLIR's parser forgets names, and lets `loc(...)` replace a position even with none.
void RecordNames(const mlir::AsmParserState& state, llvm::SourceMgr& sources,
                 MLIRContext& context) {
  const auto spelling = [](llvm::SMRange range) {
    return StringRef(range.Start.getPointer(), range.End.getPointer() - range.Start.getPointer())
        .ltrim('%');
  };
  const auto improved = [&](Location location, llvm::SMLoc at, std::string names) -> Location {
    if (auto hint = dyn_cast<mlir::NameLoc>(location)) {
      if (names.empty() || llvm::isDigit(names[0]) || names.starts_with("arg"))
        names = hint.getName().str();
      location = hint.getChildLoc();
    }
    if (!Position(location)) location = PositionOf(at, sources, context);
    return names.empty() ? location
                         : mlir::NameLoc::get(mlir::StringAttr::get(&context, names), location);
  };
  for (const mlir::AsmParserState::OperationDefinition& definition : state.getOpDefs()) {
    std::string names;
    unsigned next = 0;
    for (const auto& group : definition.resultGroups) {
      names.append(group.startIndex - next, ',').append(spelling(group.definition.loc));
      next = group.startIndex;
    }
    definition.op->setLoc(improved(definition.op->getLoc(), definition.loc.Start, names));
  }
  for (const mlir::AsmParserState::BlockDefinition& definition : state.getBlockDefs()) {
    for (auto [argument, name] :
         llvm::zip(definition.block->getArguments(), definition.arguments)) {
      if (name.loc.isValid())
        argument.setLoc(improved(argument.getLoc(), name.loc.Start, spelling(name.loc).str()));
    }
  }
}

}  // namespace

mlir::OwningOpRef<ModuleOp> ReadSource(const std::string& path, MLIRContext& context,
                                       llvm::SourceMgr& sources) {
  const std::string label = SourceLabel(path);
  const UniqueFd file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) internal::ThrowErrno("cannot open " + label);
  std::string text = ReadAll(file.get(), label);
  Require(!text.starts_with("PTOBC"),
          "{} is .ptobc bytecode, which is not supported; decode it to text first", label);
  const bool is_bytecode = mlir::isBytecode(llvm::MemoryBufferRef(text, label));
  text = is_bytecode ? BytecodeToText(text, context, label) : ToUtf8(std::move(text), label);
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, is_bytecode ? label + " as text" : label), {});
  const char* start = sources.getMemoryBuffer(1)->getBufferStart();
  if (const std::optional<Excess> excess = FindExcess(text)) {
    mlir::emitError(
        PositionOf(llvm::SMLoc::getFromPointer(start + excess->offset), sources, context),
        excess->message);
    return nullptr;
  }
  Block block;
  mlir::AsmParserState state;
  context.loadDialect<PtoDialect>();
  if (failed(
          mlir::parseAsmSourceFile(sources, &block, mlir::ParserConfig(&context, false), &state)))
    return nullptr;
  RecordNames(state, sources, context);
  return mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
      &block, &context, PositionOf(llvm::SMLoc::getFromPointer(start), sources, context));
}

}  // namespace tileweave::pto
