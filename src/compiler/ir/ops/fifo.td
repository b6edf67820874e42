// FIFOs between the cube core and the vector cores of a block. fifo.h puts their ends together.
include "base.td"

def ReserveBufferOp : PtoOp<"reserve_buffer", "Memory for the slots that this core pops from"> {
  let arguments = (ins StrAttr:$name, AnyInt:$size, ChoiceOf<"address_space">:$location,
                       BoolAttr:$autoAlloc, OptionalAttr<AnyInt>:$base);
  let results = (outs I32:$result);
  let assemblyFormat = "custom<Keys>(attr-dict) `->` type($result)";
}
def ImportBufferOp : PtoOp<"import_reserved_buffer", "The address of another function's reserved buffer"> {
  let arguments = (ins StrAttr:$name, FlatSymbolRefAttr:$peer_func);
  let results = (outs I32:$result);
  let assemblyFormat = "custom<Keys>(attr-dict) `->` type($result)";
}

class Open<string mnemonic, string summary, list<Slot> slots, list<Option> more>
    : Instruction<mnemonic, summary, "FifoOpen", slots, !listconcat(more,
        [Int<"dir_mask", required = 1>, Int<"slot_size", required = 1>, Int<"slot_num", "">,
         Int<"local_slot_num", "">, Flag<"nosplit">,
         Option<"acc_push_epilogue", Epilogue_Attr, "epilogue", "", 0, 0>])> {
  let pipes = "S";
  let calls = [];
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = specDefinition # [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser& parser, ::mlir::OperationState& state) {
      return ParseFifoOpen(parser, state, getSpec());
    }
    void $cppClass::print(::mlir::OpAsmPrinter& printer) { PrintFifoOpen(printer, *this); }
  }];
}
class Base<string name, string arity = "Optional"> : Scalar<name, I32, arity>;
class OpenEnd<string mnemonic, string core> : Open<mnemonic, "The " # core # " end of a FIFO",
    [Scalar<"gm_slot_buffer", Pointer, "Optional">, Scalar<"gm_slot_tensor", View, "Optional">,
     Base<"c2v_consumer_buf">, Base<"v2c_consumer_buf">], [Int<"id">]>;
def CubeFifoOp : OpenEnd<"aic_initialize_pipe", "cube">;
def VectorFifoOp : OpenEnd<"aiv_initialize_pipe", "vector">;
let results = (outs FifoHandle:$result) in {
  def LocalFifoOp : Open<"initialize_l2l_pipe", "An end of a FIFO that writes to the consumer's memory",
      [Base<"local_addr", "One">, Base<"peer_local_addr">], [Int<"flag_base", "">]>;
  def GlobalFifoOp : Open<"initialize_l2g2l_pipe", "An end of a FIFO that passes through global memory",
      [Scalar<"gm_addr", PointerOrView>, Base<"local_addr">, Base<"peer_local_addr">], [Int<"flag_base", "">]>;
}

class Transfer<string mnemonic, string summary, string step, list<Slot> slots, list<Option> options>
    : Instruction<mnemonic, summary, !strconcat("Fifo", step), slots,
                  !listconcat(options, [Int<"split", required = 1>])> {
  let pipes = !cond(!eq(step, "Push"): "acc>:FIX vec>:MTE3 S", !eq(step, "Pop"): "MTE2",
                    !eq(step, "Alloc"): "MTE3", true: "S");
  let a5Pipes = !if(!eq(step, "Pop"), "gm:MTE2 S", pipes);
  let facts = !if(!eq(step, "Pop"), [Touches<A5, "out", "V", "op['out'].In('vec')", "in vec">,
                                     Touches<A5, "out", "MTE1", "op['out'].In('mat')", "in mat">], []<Fact>);
  let calls = [];
}
defvar Pushed = Slot<"entry", TileOrView, "Read">;
defvar Bound = Slot<"entry", TileOrView, "Write">;
defvar Freed = Slot<"entry", TileOrView, "Value", arity_ = "Optional">;
defvar Subblock = Scalar<"aiv_subblockid", I64, "Optional">;
defvar Handle = Scalar<"pipe", FifoHandle>;
defvar Keys = " custom<Keys>(attr-dict) ";
defvar ForSubblock = " (`aiv_subblockid` `(` $aiv_subblockid^ `)`)? ";
defvar Entry = "`(` $entry `:` custom<Type>(type($entry)) `)`";
defvar EntryAndPipe = "`(` $entry `,` $pipe `:` custom<Type>(type($entry)) `,` qualified(type($pipe)) `)`";

multiclass Direction<string to, string from> {
  def PushOp : Transfer<"tpush_to_" # to, "Waits for a free slot and fills it", "Push", [Pushed, Subblock], [Int<"id">]> {
    let assemblyFormat = !strconcat(Entry, Keys, ForSubblock);
  }
  def AllocOp : Transfer<"talloc_to_" # to, "Waits for a free slot, and gives a view of it", "Alloc", [], [Int<"id">]> {
    let results = (outs View:$result);
    let assemblyFormat = Keys # "`->` custom<Type>(type($result))";
  }
  def PopOp : Transfer<"tpop_from_" # from, "Waits for a full slot, and gives a tile or a view of it", "Pop",
      [Scalar<"valid_row", Index, "Optional">, Scalar<"valid_col", Index, "Optional">, Subblock], [Int<"id">]> {
    let results = (outs TileOrView:$result);
    let assemblyFormat = !strconcat("(`(` $valid_row^ `,` $valid_col `)`)?", Keys, ForSubblock,
                                    "`->` custom<Type>(type($result))");
  }
  def FreeOp : Transfer<"tfree_from_" # from, "Gives back the oldest popped slot", "Free", [Freed], [Int<"id">]> {
    let assemblyFormat = !strconcat("(`(` $entry^ `:` type($entry) `)`)?", Keys);
  }
}
defm ToVector : Direction<"aiv", "aic">;
defm ToCube : Direction<"aic", "aiv">;

let assemblyFormat = !strconcat(EntryAndPipe, Keys, ForSubblock) in {
  def PushOp : Transfer<"tpush", "tpush_to_aiv or tpush_to_aic, on a handle", "Push", [Pushed, Handle, Subblock], []>;
  def PopOp : Transfer<"tpop", "tpop_from_aic or tpop_from_aiv, on a handle", "Pop", [Bound, Handle, Subblock], []>;
}
def AllocSlotOp : Transfer<"talloc", "talloc_to_aiv or talloc_to_aic, on a handle", "Alloc", [Bound, Handle], []> {
  let assemblyFormat = !strconcat(EntryAndPipe, Keys);
}
def FreeOp : Transfer<"tfree", "tfree_from_aic or tfree_from_aiv, on a handle", "Free", [Freed, Handle], []> {
  let assemblyFormat = !strconcat("`(` custom<Freed>($entry, type($entry), $pipe) `)`", Keys);
}

class SetQuant<string name, Slot value> : Instruction<"set_quant_" # name,
    "The " # name # " by which later pushes scale their accumulators", "FifoScale", [value], [Int<"id">]> {
  let assemblyFormat = !strconcat("`(` $value `:` custom<Type>(type($value)) `)`", Keys);
  let pipes = "FIX";
  let calls = [];
}
def SetQuantScalarOp : SetQuant<"scalar", Scalar<"value", F32>>;
def SetQuantVectorOp : SetQuant<"vector", In<"value", spaces = "scaling">> {
  let a3Types = "i64";
  let a5Types = "f16 bf16 f32";
}
