// What the scalar unit does: single elements, the stack, the core's identity, and debugging.
include "base.td"

let pipes = "S", check = "Element" in {
  def LoadScalarOp : Instruction<"load_scalar", "ptr[offset]", "ScalarLoad",
      [Slot<"ptr", Pointer, "Read", "">, Scalar<"offset", Index>]> {
    let results = (outs Number:$result);
    let assemblyFormat = "$ptr `[` $offset `]` attr-dict `:` custom<Type>(type($ptr)) `->` type($result)";
    let calls = ["$ptr[$offset]"];
  }
  def StoreScalarOp : Instruction<"store_scalar", "ptr[offset] = value", "ScalarStore",
      [Slot<"ptr", Pointer, "Update", "">, Scalar<"offset", Index>, Scalar<"value">]> {
    let assemblyFormat =
        "$value `,` $ptr `[` $offset `]` attr-dict `:` custom<Type>(type($ptr)) `,` type($value)";
    let calls = ["$ptr[$offset] = $value"];
  }
  def TGetValOp : Instruction<"tgetval", "The element of a tile at a flat offset", "ScalarLoad",
      [In<"src">, Scalar<"offset", Index>]> {
    let results = (outs Number:$result);
    let assemblyFormat = [{
      `ins` `(` $src `,` $offset `:` custom<Type>(type($src)) `,` type($offset) `)`
      `outs` `:` type($result) attr-dict
    }];
    let calls = ["$src.GetValue($offset)"];
  }
  def TSetValOp : TileOp<"tsetval", "Sets the element of a tile at a flat offset", "ScalarStore",
      [Update<>, Scalar<"offset", Index>, Scalar<"value">]> {
    let calls = ["$dst.SetValue($offset, $value)"];
  }
}

def DeclareArrayOp : Declare<"declare_local_array", "An array on the stack", LocalArray>;
def DeclareStructOp : Declare<"declare_struct", "A struct on the stack", Struct>;
def DeclareEventIdsOp : Declare<"declare_eventid_array", "An array of event ids on the stack", EventIds>;

multiclass Accessors<string name, Type type, dag path, string syntax> {
  def GetOp : PtoOp<name # "_get", "Reads an element"> {
    let arguments = !con((ins type:$object), path);
    let results = (outs Number:$value);
    let assemblyFormat = "$object " # syntax # " attr-dict `:` qualified(type($object)) `->` type($value)";
  }
  def SetOp : PtoOp<name # "_set", "Writes an element"> {
    let arguments = !con((ins type:$object), path, (ins Number:$value));
    let assemblyFormat =
        "$object " # syntax # " `,` $value attr-dict `:` qualified(type($object)) `,` type($value)";
  }
}
defm Array : Accessors<"local_array", LocalArray, (ins Variadic<Index>:$indices), "`[` $indices `]`">;
defm Struct : Accessors<"struct", Struct, (ins DenseI64ArrayAttr:$path), "`` $path">;

def EventIdGetOp : PtoOp<"eventid_array_get", "Reads an event id"> {
  let arguments = (ins EventIds:$object, Index:$index);
  let results = (outs Index:$value);
  let assemblyFormat = "$object `[` $index `]` attr-dict `:` qualified(type($object))";
}
def EventIdSetOp : PtoOp<"eventid_array_set", "Writes an event id"> {
  let arguments = (ins EventIds:$object, Index:$index, Index:$value);
  let assemblyFormat =
      "$object `[` $index `]` `,` $value attr-dict `:` qualified(type($object))";
}

class Identity<string mnemonic, string summary, string isa> : Instruction<mnemonic, summary, "Identity", []> {
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
  let pipes = "S";
  let calls = [isa # "()"];
}
def BlockIndexOp : Identity<"get_block_idx", "The number of this block", "get_block_idx">;
def BlockCountOp : Identity<"get_block_num", "How many blocks there are", "get_block_num">;
def SubblockIndexOp : Identity<"get_subblock_idx", "Which of its block's vector cores this is", "get_subblockid">;
def SubblockCountOp : Identity<"get_subblock_num", "How many vector cores a block has", "get_subblockdim">;

def TPrintOp : TileOp<"tprint", "Drains the pipes, and prints a tile or a view", "Debug",
    [Slot<"src", TileOrView, "Read", "", spaces_ = "vec mat acc">, Slot<"tmp", View, "Scratch", arity_ = "Optional">],
    [Pick<"printFormat", "print_format", "width8_precision4">]> {
  let pipes = "ALL";
  let check = "PrintTile";
  let facts = [
    Fails<Both, "src.In('mat acc') && (!tmp.given || tmp.rows * tmp.cols < src.pitch * src.height)",
          "src is printed from a copy in global memory, so tmp must be a view with room for all of it">,
    Fails<A5, "src.In('mat')", "src cannot be in mat">];
  let calls = ["TPRINT<@printFormat>($src, $tmp)", "TPRINT<@printFormat>($src)"];
}
def PrintOp : Instruction<"print", "Prints a scalar, with a format that has one conversion", "Debug",
    [Scalar<"value">], [Text<"format", required = 1>]> {
  let assemblyFormat = "`ins` `(` $format `,` $value `:` type($value) `)` attr-dict";
  let pipes = "S";
  let check = "Print";
  let calls = ["cce::printf(FORMAT, $value)"];
}
def TrapOp : Instruction<"trap", "Aborts the kernel", "Debug", []> {
  let assemblyFormat = "attr-dict";
  let pipes = "S";
  let calls = ["trap()"];
}
