#include "compiler/driver/diagnostics.h"
#include "compiler/ir/syntax.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxMessageBytes = 2000, kQuotedBefore = 60, kQuotedBytes = 120;

// Text from the file must not steer the terminal.
std::string Tamed(StringRef text) {
  std::string tamed = llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
  std::ranges::replace_if(tamed, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return tamed;
}

}  // namespace

Diagnostics::Diagnostics(MLIRContext& context, const llvm::SourceMgr& sources, std::string file,
                         bool json)
    : sources_(sources),
      file_(std::move(file)),
      json_(json),
      handler_(&context, [this](mlir::Diagnostic& diagnostic) { Report(diagnostic); }) {
  context.printOpOnDiagnostic(false);
}

void Diagnostics::Quote(mlir::FileLineColLoc position) const {
  if (!position || sources_.getNumBuffers() == 0 || position.getColumn() == 0) return;
  const auto& source = sources_.getBufferInfo(1);
  if (position.getFilename() != source.Buffer->getBufferIdentifier()) return;
  const char* start = source.getPointerForLineNumber(position.getLine());
  if (start == nullptr) return;
  const StringRef line =
      StringRef(start, source.Buffer->getBufferEnd() - start).take_until([](char c) {
        return c == '\n';
      });
  const size_t column = std::min<size_t>(position.getColumn() - 1, line.size()),
               from = column - std::min(column, kQuotedBefore);
  llvm::errs() << fmt::format("{}{}\n{:>{}}\n", Tamed(line.substr(from, kQuotedBytes).rtrim()),
                              line.size() > from + kQuotedBytes ? "..." : "", '^',
                              column - from + 1);
}

void Diagnostics::Report(const mlir::Diagnostic& diagnostic) {
  const char* severity =
      std::array{"note", "warning", "error", "remark"}[static_cast<int>(diagnostic.getSeverity())];
  const mlir::FileLineColLoc position = Position(diagnostic.getLocation());
  const std::string file = Tamed(position ? position.getFilename().strref() : file_);
  const unsigned line = position ? std::max(position.getLine(), 1U) : 1,
                 column = position ? std::max(position.getColumn(), 1U) : 1;
  const std::string whole = diagnostic.str();
  StringRef text = whole;
  std::string message = Tamed(text.take_front(kMaxMessageBytes));
  // MLIR starts a parser's message with "custom op 'NAME' ".
  if (text.consume_front("custom op '")) {
    const auto [name, rest] = text.take_front(kMaxMessageBytes).split("' ");
    message = Tamed(rest.starts_with(name)
                        ? rest.str()
                        : fmt::format("{}{} {}", name, rest.starts_with("is ") ? "" : ":", rest));
  }
  if (text.consume_front("unregistered operation 'pto."))
    message = Tamed(UnsupportedMessage("pto." + text.split('\'').first.str(), "op"));
  if (json_) {
    kept_.push_back(llvm::json::Object{{"severity", severity},
                                       {"file", file},
                                       {"line", line},
                                       {"column", column},
                                       {"message", message}});
  } else {
    llvm::errs() << fmt::format("{}:{}:{}: {}: {}\n", file, line, column, severity, message);
    if (severity == StringRef("error") || severity == StringRef("warning")) Quote(position);
  }
  for (const mlir::Diagnostic& note : diagnostic.getNotes()) Report(note);
}

}  // namespace tileweave::pto
