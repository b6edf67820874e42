// Handles: tiles, pointers and views. None of these ops moves data.
include "base.td"

class Alloc<string mnemonic, string summary, Type type>
    : PtoOp<mnemonic, summary, [AttrSizedOperandSegments]> {
  let arguments = (ins Optional<I64>:$addr, Optional<Index>:$valid_row, Optional<Index>:$valid_col);
  let results = (outs type:$result);
  let assemblyFormat = [{
    (`addr` `=` $addr^)? (`valid_row` `=` $valid_row^)? (`valid_col` `=` $valid_col^)?
    attr-dict `:` custom<Type>(type($result))
  }];
}
def AllocTileOp : Alloc<"alloc_tile", "Uninitialised storage for a tile", Tile>;
def AllocMultiTileOp : Alloc<"alloc_multi_tile", "Storage for 2 to 16 equal tiles in a row", MultiTile>;

class Derive<string mnemonic, string summary, Type from, Type to, dag more = (ins), string syntax = "",
             list<Trait> traits = [Pure]> : PtoOp<mnemonic, summary, traits> {
  let arguments = !con((ins from:$source), more);
  let results = (outs to:$result);
  let assemblyFormat = "$source " # syntax #
      " attr-dict `:` custom<Type>(type($source)) `->` custom<Type>(type($result))";
}

def MultiTileGetOp : Derive<"multi_tile_get", "One slot of a multi-tile", MultiTile, Tile,
                            (ins Index:$slot), "`[` $slot `]`">;
def ReshapeOp : Derive<"treshape", "The same bytes in another shape", Tile, Tile>;
def BitcastOp : Derive<"bitcast", "The same bytes as another element type", Tile, Tile>;
def AssignOp : Derive<"tassign", "Moves a tile's handle to an address", Tile, Tile,
                      (ins I64:$addr), "`,` $addr", []>;
def TileAddressOp : Derive<"tile_buf_addr", "A pointer to a tile's first element", Tile, Pointer>;

def SubviewOp : PtoOp<"subview", "A window of a tile", [Pure, AttrSizedOperandSegments]> {
  let arguments = (ins Tile:$source, Variadic<Index>:$offsets, Optional<Index>:$valid_row,
                       Optional<Index>:$valid_col, I64ArrayAttr:$sizes);
  let results = (outs Tile:$result);
  let hasCustomAssemblyFormat = 1;
}

def SetValidShapeOp : PtoOp<"set_validshape", "Changes a tile's valid extents"> {
  let arguments = (ins Tile:$source, Index:$valid_row, Index:$valid_col);
  let assemblyFormat = "$source `,` $valid_row `,` $valid_col attr-dict `:` custom<Type>(type($source))";
}
def GetValidShapeOp : PtoOp<"get_validshape", "A tile's valid extents"> {
  let arguments = (ins Tile:$source);
  let results = (outs Index:$valid_row, Index:$valid_col);
  let assemblyFormat = "$source attr-dict `:` custom<Type>(type($source))";
}

def ValidRowsOp : Derive<"tile_valid_rows", "A tile's valid rows", Tile, Index, traits = []>;
def ValidColsOp : Derive<"tile_valid_cols", "A tile's valid columns", Tile, Index, traits = []>;

def DeclareTileOp : Declare<"declare_tile", "A tile that tassign or tpop will give an address", Tile>;
def DeclareGlobalOp : Declare<"declare_global", "A view that talloc or tpop will give an address", View>;

def AddPtrOp : Derive<"addptr", "A pointer, some elements on", Pointer, Pointer,
                      (ins Index:$offset), "`,` $offset">;
def PtrToIntOp : Derive<"ptrtoint", "A pointer's address in bytes", Pointer, I64>;
def IntToPtrOp : Derive<"inttoptr", "The pointer with an address", I64, Pointer>;
defvar Address = AnyTypeOf<[Pointer, AnyInteger]>;
def CastPtrOp : Derive<"castptr", "A cast between pointers, or a pointer and an integer", Address, Address>;

def MakeViewOp : PtoOp<"make_tensor_view", "A tensor in global memory, with strides in elements",
                       [Pure, AttrSizedOperandSegments]> {
  let arguments = (ins Pointer:$source, Variadic<Index>:$shape, Variadic<Index>:$strides,
                       OptionalAttr<ChoiceOf<"layout">>:$layout);
  let results = (outs View:$result);
  let hasCustomAssemblyFormat = 1;
}
def PartitionOp : PtoOp<"partition_view", "A window of a view", [Pure, AttrSizedOperandSegments]> {
  let arguments = (ins View:$source, Variadic<Index>:$offsets, Variadic<Index>:$sizes);
  let results = (outs View:$result);
  let hasCustomAssemblyFormat = 1;
}
def ViewDimOp : Derive<"get_tensor_view_dim", "An extent of a view", View, Index,
                       (ins Index:$dim), "`,` $dim">;
def ViewStrideOp : Derive<"get_tensor_view_stride", "A stride of a view", View, Index,
                          (ins Index:$dim), "`,` $dim">;
