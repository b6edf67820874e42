// Ops that the dialect does not have under the name that a file gives them.
#include "compiler/ir/import/subsets.h"
#include "compiler/ir/syntax.h"

namespace tileweave::pto {
namespace {

// Older and newer producers' names, and the op that reads what follows.
constexpr std::pair<StringRef, StringRef> kRenamed[] = {
    {"subset", "subview"},
    {"tmov.fp", "tmov"},
    {"tstore_fp", "tstore"},
    {"textract_fp", "textract"},
    {"tinsert_fp", "tinsert"},
    {"tfillpad_inplace", "tfillpad"},
    {"tfillpad_expand", "tfillpad"},
    {"build_async_session", "comm.build_async_session"},
    {"tput_async", "comm.tput_async"},
    {"tget_async", "comm.tget_async"},
    {"wait_async_event", "comm.wait_async_event"},
    {"test_async_event", "comm.test_async_event"},
    {"load", "load_scalar"},
    {"store", "store_scalar"},
    {"get_buf_dyn", "get_buf"},
    {"rls_buf_dyn", "rls_buf"}};

constexpr std::pair<StringRef, StringRef> kRetired[] = {
    {"tpack", "pto-isa no longer has it; use pto.tcvt"},
    {"tsync", "pto-isa waits only for events with it; use pto.barrier or flags"},
    {"bind_tile", "it was internal to another compiler; use pto.alloc_tile"},
    {"pointer_cast", "it was internal to another compiler; use pto.alloc_tile with addr"},
    {"declare_tile_memref", "it was internal to another compiler; use pto.declare_tile"}};

ParseResult ParseOtherSpelling(OpAsmParser& parser, OperationState& state) {
  const StringRef name = state.name.stripDialect();
  for (const auto& [other, ours] : kRenamed) {
    if (name != other) continue;
    if (name == "subset") state.addAttribute(kSubsetAttr, parser.getBuilder().getUnitAttr());
    state.name = mlir::OperationName("pto." + ours.str(), parser.getContext());
    return state.name.getParseAssemblyFn()(parser, state);
  }
  for (const auto& [retired, advice] : kRetired) {
    if (name == retired)
      return parser.emitError(parser.getNameLoc()) << "is not supported: " << advice;
  }
  // Short register-level names are one letter from tile ops: vadd is no slip for tadd.
  for (unsigned distance = 1; distance <= 2 && (name.starts_with("t") || name.size() > 7);
       ++distance) {
    for (const mlir::RegisteredOperationName known :
         parser.getContext()->getRegisteredOperations()) {
      if (known.getDialectNamespace() == "pto" &&
          known.stripDialect().edit_distance(name, true, distance) <= distance) {
        return parser.emitError(parser.getNameLoc())
               << "is unknown; the nearest op is " << known.getStringRef();
      }
    }
  }
  return parser.emitError(parser.getNameLoc(), UnsupportedMessage(state.name.getStringRef(), "op"));
}

}  // namespace

std::optional<mlir::Dialect::ParseOpHook> PtoDialect::getParseOperationHook(StringRef) const {
  return ParseOpHook(ParseOtherSpelling);
}

}  // namespace tileweave::pto
