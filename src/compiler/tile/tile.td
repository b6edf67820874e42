// The tile dialect: what a kernel means, on any target. docs/tile-dialect.md describes it.
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def TileDialect : Dialect {
  let name = "tile";
  let cppNamespace = "::tileweave::tile";
  let useDefaultTypePrinterParser = 1;
}

class TileTypeDef<string name, string mnemonic_> : TypeDef<TileDialect, name> {
  let mnemonic = mnemonic_;
}
class Holder<string name, string mnemonic> : TileTypeDef<name, mnemonic> {
  let parameters = (ins "::mlir::Type":$element);
  let assemblyFormat = "`<` $element `>`";
}
def Memory : Holder<"Memory", "memory">;
def Window : Holder<"Window", "window">;
def HiFloat8 : TileTypeDef<"HiFloat8", "hif8">;
def E8M0 : TileTypeDef<"E8M0", "e8m0">;
def E2M1Pair : TileTypeDef<"E2M1Pair", "e2m1x2">;
def Packed : TileTypeDef<"Packed", "packed">;

// Its shape is the largest that the tile can have.
def Tile : Type<And<[AnyStaticShapeTensor.predicate, HasAnyRankOfPred<[2]>]>, "a tile",
                "::mlir::RankedTensorType">;
def Factor : AnyTypeOf<[Tile, Window]>;
def Number : AnyTypeOf<[Index, I1, I32, F32, F64]>;
def Axis : ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<1>]>;

class TileOp<string mnemonic, string summary_, dag inputs, list<Trait> traits = []>
    : Op<TileDialect, mnemonic, traits> {
  let summary = summary_;
  let arguments = inputs;
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}
class Giving<string mnemonic, string summary, dag inputs, Type type, list<Trait> traits = [Pure]>
    : TileOp<mnemonic, summary, inputs, traits> {
  let results = (outs type:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

// Makes a tile. The first two operands are its valid extents.
class Producer<string mnemonic, string summary, dag inputs, string syntax, list<Trait> traits = [Pure]>
    : Giving<mnemonic, summary, !con((ins Index:$rows, Index:$cols), inputs), Tile, traits> {
  string head = "`[` $rows `,` $cols `]` " # syntax # " attr-dict `->` type($result)";
  let assemblyFormat = head;
}
class Typed<string name> { string s = "$" # name # " `:` qualified(type($" # name # "))"; }
class Unary<string mnemonic, string summary, dag more = (ins), string syntax = "">
    : Producer<mnemonic, summary, !con((ins Tile:$source), more), Typed<"source">.s # syntax>;
class Binary<string mnemonic, string summary, Type type, string second, dag more = (ins),
             list<Trait> traits = [Pure]>
    : Producer<mnemonic, summary, !con((ins type:$source), !dag(ins, [Tile], [second]), more),
               Typed<"source">.s # " `,` " # Typed<second>.s, traits>;
defvar Reads = [MemoryEffects<[MemRead]>]<Trait>;

// Memory.

def WindowOp : Giving<"window", "A matrix within a tensor. All count the window's elements",
    (ins Memory:$memory, Index:$offset, Index:$rows, Index:$cols, Index:$row_stride, Index:$col_stride), Window> {
  let assemblyFormat = [{ $memory `[` $offset `]` `[` $rows `,` $cols `]` `[` $row_stride `,` $col_stride `]`
                          attr-dict `:` type($memory) `->` type($result) }];
}
def PanelsOp : Giving<"panels", "Columns of a packed weight of `depth` by `width`, which only a product can read",
    (ins Memory:$memory, Index:$offset, Index:$depth, Index:$cols, Index:$first, Index:$width), Window>;
def PeerOp : Giving<"peer", "Another rank's copy of a symmetric tensor",
    (ins Memory:$memory, Index:$own, Index:$other), Memory>;
def ScratchOp : Giving<"scratch", "Memory of this block alone, which starts undefined",
    (ins I64Attr:$bytes), Memory, [MemoryEffects<[MemAlloc]>]>;

def LoadOp : Producer<"load", "Reads a window. `slots` and `space` are hints for targets that place tiles",
    (ins Window:$window, OptionalAttr<I64Attr>:$slots, OptionalAttr<StrAttr>:$space), Typed<"window">.s, Reads>;
def GatherOp : Binary<"gather", "The rows of a window that a row of indices names", Window, "indices", (ins), Reads>;
def GetOp : Giving<"get", "The first element of a window", (ins Window:$window), Number, Reads>;

// Each that writes has the window as its second operand.
def StoreOp : TileOp<"store", "Writes a tile", (ins Tile:$value, Window:$window)>;
def SetOp : TileOp<"set", "Writes the first element of a window", (ins Number:$value, Window:$window)>;
def PutOp : TileOp<"put", "Copies a window of any size", (ins Window:$source, Window:$window)>;
def ScatterOp : TileOp<"scatter", "Writes rows by index; of equal indices the last wins",
    (ins Tile:$value, Window:$window, Tile:$indices)>;
def AtomicOp : TileOp<"atomic", "Adds to each element, or takes the maximum with it, in one step",
    (ins Tile:$value, Window:$window, Optional<Tile>:$indices, UnitAttr:$maximum)>;
def NotifyOp : TileOp<"notify", "Adds 1 to a signal. If it `announces` the last write, it need follow only that",
    (ins Window:$signal, UnitAttr:$announces)>;
def WaitOp : TileOp<"wait", "Until a signal has reached a count", (ins Window:$signal, I32:$count)>;

// Tiles.

let regions = (region SizedRegion<1>:$body), hasVerifier = 1 in {
  def MapOp : Producer<"map", "Runs the body for each element. An input with room for one row or column is repeated",
      (ins Variadic<Tile>:$inputs), "`(` ($inputs^ `:` type($inputs))? `)`"> {
    let assemblyFormat = head # " $body";
  }
  def ReduceOp : Unary<"reduce", "Combines along an axis, in any fixed order",
      (ins Number:$identity, Axis:$axis), " `,` " # Typed<"identity">.s> {
    let assemblyFormat = head # " $body";
  }
  def ScanOp : Unary<"scan", "Combines each element with all before it in its row"> {
    let assemblyFormat = head # " $body";
  }
}
def YieldOp : TileOp<"yield", "The result of a body", (ins AnyType:$value), [Pure, Terminator]>;

def IndexOp : Producer<"index", "A row of the integers from 0", (ins), "">;
def ConvertOp : Unary<"convert", "To nearest even; to integers by truncation, saturating. FP4 doubles the columns">;
def BitcastOp : Unary<"bitcast", "The same bits as another type of that size">;
def TransposeOp : Unary<"transpose", "Swaps the axes">;
def SliceOp : Unary<"slice", "The elements from a row and a column on, in steps",
    (ins Index:$row, Index:$col, Index:$row_step, Index:$col_step),
    " `[` $row `,` $col `]` `[` $row_step `,` $col_step `]`">;
def ReshapeOp : Unary<"reshape", "The same elements, row by row">;
def ConcatOp : Binary<"concat", "One tile after another", Tile, "second", (ins Axis:$axis)>;
def TakeOp : Binary<"take", "source[i, indices[i, j]]", Tile, "indices">;
def SortOp : Unary<"sort", "The indices that put each row of integers in stable, ascending order">;
def MatmulOp : Producer<"matmul", "A product, of tiles or of windows of any depth, with MX scales for both or none",
    (ins Factor:$lhs, Factor:$rhs, Variadic<Tile>:$scales),
    Typed<"lhs">.s # " `,` " # Typed<"rhs">.s # " (`scales` $scales^ `:` type($scales))?", Reads> {
  let hasVerifier = 1;
}
def SizedOp : Unary<"sized", "Gives a tile that a loop or a branch has carried its extents">;
def ItemOp : Giving<"item", "The first element of a tile", (ins Tile:$source), Number>;

// The rest.

class Identity<string mnemonic, string summary> : Giving<mnemonic, summary, (ins), Index> {
  let assemblyFormat = "attr-dict";
}
def BlockIndexOp : Identity<"block_index", "The number of this block">;
def BlockCountOp : Identity<"block_count", "How many blocks there are">;
def CheckOp : TileOp<"check", "Fails the launch unless the condition holds", (ins I1:$holds, StrAttr:$message)> {
  let assemblyFormat = "$holds `,` $message attr-dict";
}
def PhaseOp : TileOp<"phase", "From here on the block's time counts for this name, on a target that times it",
    (ins StrAttr:$label)> {
  let assemblyFormat = "$label attr-dict";
}
def PrintOp : TileOp<"print", "Prints a line: a text before each value, and one after all",
    (ins Variadic<AnyTypeOf<[Tile, Number]>>:$values, StrArrayAttr:$texts)> {
  let assemblyFormat = "$texts ($values^ `:` type($values))? attr-dict";
}
