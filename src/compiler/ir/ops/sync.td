// Ordering within a core and between cores.
include "base.td"

class Spelled<string name, string kind> {
  string s = "custom<Choice>($" # name # ", \"\\\"" # kind # "\\\"\")";
}
defvar Pipe = ChoiceOf<"pipe">;
// A pipe, or a class of ops that stands for one.
def Endpoint : Attr<CPred<"::tileweave::pto::IsEndpoint($_self)">, "a pipe or a class of ops"> {
  let storageType = "::tileweave::pto::ChoiceAttr";
  let returnType = storageType;
  let convertFromStorage = "$_self";
}

class FlagOp<string mnemonic, string summary, string from, string to, string kind, bit dynamic = 0>
    : PtoOp<mnemonic, summary> {
  let arguments = !con(!dag(ins, [Endpoint, Endpoint], [from, to]),
      !if(dynamic, (ins Index:$event_id), (ins ChoiceOf<"event">:$event_id)));
  let assemblyFormat = "`[` " # Spelled<from, kind>.s # " `,` " # Spelled<to, kind>.s # " `,` " #
      !if(dynamic, "$event_id", Spelled<"event_id", "event">.s) # " `]` attr-dict";
}
def SetFlagOp : FlagOp<"set_flag", "Sets a flag once the first pipe has finished its earlier work",
                       "src_pipe", "dst_pipe", "pipe">;
def WaitFlagOp : FlagOp<"wait_flag", "Holds the second pipe until a flag is set, and clears it",
                        "src_pipe", "dst_pipe", "pipe">;
def SetFlagDynOp : FlagOp<"set_flag_dyn", "set_flag, with a computed id", "src_pipe", "dst_pipe", "pipe", 1>;
def WaitFlagDynOp : FlagOp<"wait_flag_dyn", "wait_flag, with a computed id", "src_pipe", "dst_pipe", "pipe", 1>;
def RecordEventOp : FlagOp<"record_event", "set_flag, between classes of ops", "src_op", "dst_op", "sync_op_type">;
def WaitEventOp : FlagOp<"wait_event", "wait_flag, between classes of ops", "src_op", "dst_op", "sync_op_type">;

def BarrierOp : PtoOp<"barrier", "Orders a pipe against itself; PIPE_ALL drains them all"> {
  let arguments = (ins Pipe:$pipe);
  let assemblyFormat = Spelled<"pipe", "pipe">.s # " attr-dict";
}
def BarrierSyncOp : PtoOp<"barrier_sync", "barrier, for a class of ops"> {
  let arguments = (ins Endpoint:$op_type);
  let assemblyFormat = "`[` " # Spelled<"op_type", "sync_op_type">.s # " `]` attr-dict";
}
def FenceOp : PtoOp<"fence.barrier_all", "Drains the pipes, and makes earlier stores visible"> {
  let arguments = (ins ChoiceOf<"fence_scope">:$scope);
  let assemblyFormat = "custom<Qualified>($scope, \"\\\"fence_scope\\\"\") attr-dict";
}

// The id is the attribute or else the operand.
class Token<string mnemonic, string summary> : PtoOp<mnemonic, summary> {
  let arguments = (ins Endpoint:$op_type, OptionalAttr<AnyInt>:$buf_id, Optional<Index>:$buf_id_dyn,
                       OptionalAttr<AnyInt>:$mode);
  let assemblyFormat = "custom<Token>($op_type, $buf_id, $buf_id_dyn, $mode) attr-dict";
}
def GetBufOp : Token<"get_buf", "Takes a token (A5): its holders run in program order">;
def ReleaseBufOp : Token<"rls_buf", "Gives a token back (A5)">;

class CoreFlag<string mnemonic, string summary> : PtoOp<mnemonic, summary> {
  let arguments = (ins Pipe:$pipe, OptionalAttr<AnyInt>:$event_id, Optional<Index>:$event_id_dyn,
                       OptionalAttr<AnyInt>:$ffts_mode);
  let assemblyFormat = Spelled<"pipe", "pipe">.s #
      " `,` custom<Id>($event_id, $event_id_dyn) attr-dict";
}
def SyncSetOp : CoreFlag<"sync.set", "Signals the block's other kind of core, once a pipe has finished">;
def SyncWaitOp : CoreFlag<"sync.wait", "Waits for sync.set">;
def SetCrossBlockOp : CoreFlag<"set_cross_block", "Signals the cores of this kind in all blocks">;
def WaitCrossBlockOp : CoreFlag<"wait_cross_block", "Waits for set_cross_block of all blocks">;
def SetIntraBlockOp : CoreFlag<"set_intra_block", "Signals one core of this block">;
def WaitIntraBlockOp : CoreFlag<"wait_intra_block", "Waits for set_intra_block">;

let pipes = "S" in {
  def SetFftsOp : Instruction<"set_ffts", "Names the workspace of flags between cores (A2/A3)", "Setup",
      [Scalar<"workspace", Pointer>]> {
    let assemblyFormat = "$workspace attr-dict `:` custom<Type>(type($workspace))";
    let calls = ["set_ffts_base_addr(reinterpret_cast<uint64_t>($workspace))"];
  }
  def InvalidateOp : Instruction<"cmo.cacheinvalid", "Writes back and drops a line, or all, of the scalar cache",
      "Setup", [Scalar<"addr", PointerOrView, "Optional">], [Pick<"space", "address_space", "gm">]> {
    let hasCustomAssemblyFormat = 1;
    let check = "Global";
    let calls = ["dcci(~addr, cache_line_t::SINGLE_CACHE_LINE)",
                 "dcci(static_cast<__gm__ void*>(nullptr), cache_line_t::ENTIRE_DATA_CACHE)"];
  }
}

def SyncAllOp : Instruction<"syncall", "A barrier over the cores of all blocks", "SyncAll",
    [Slot<"gm_workspace", PointerOrView, "Value", "i32", "Optional">, Scalar<"used_cores", I32, "Optional">],
    [Pick<"mode", "sync_all_mode", required = 1>, Pick<"core_type", "sync_core_type", required = 1>]> {
  let hasCustomAssemblyFormat = 1;
  let pipes = "ALL";
  let check = "SyncAll";
  defvar Hard = "op.Is('mode', 'hard') && op.Is('core_type', ";
  defvar Uncounted = "op.Is('mode', 'soft') && !used_cores.given && op.Is('core_type', ";
  let facts = [
    CoreFlags<Hard # "'aic_only')", "1 << 11", "a hard aic_only uses the cross-core flag 11">,
    CoreFlags<Hard # "'mix')", "7 << 11", "a hard mix uses the cross-core flags 11 to 13">,
    CoreFlags<Hard # "'aiv_only')", "1 << 14", "a hard aiv_only uses the cross-core flag 14">,
    CalledAs<Both, "SYNCALL<@mode, @core_type>($gm_workspace, static_cast<int32_t>(get_block_num() * get_subblockdim()))",
             Uncounted # "'aiv_only')", "a soft aiv_only is given its count, as pto-isa counts one vector core a block">,
    CalledAs<Both, "SYNCALL<@mode, @core_type>($gm_workspace, static_cast<int32_t>(3 * get_block_num()))",
             Uncounted # "'mix')", "a soft mix is given a count of three a block, as pto-isa's cores disagree on it">];
  let calls = ["SYNCALL<@mode, @core_type>($gm_workspace, $used_cores)",
               "SYNCALL<@mode, @core_type>($gm_workspace)", "SYNCALL<@core_type>()"];
}

class Section<string core> : PtoOp<"section." # core, "Code that only " # core # " cores run",
                                   [SingleBlock, NoTerminator, NoRegionArguments]> {
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
}
def CubeSectionOp : Section<"cube">;
def VectorSectionOp : Section<"vector">;

def VectorScopeOp : PtoOp<"vecscope", "One vector function, in which loads may pass stores",
    [SingleBlock, NoTerminator, NoRegionArguments]> {
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
}
def StrictScopeOp : PtoOp<"strict_vecscope", "vecscope, which sees only its operands",
    [SingleBlock, NoTerminator, IsolatedFromAbove]> {
  let arguments = (ins Variadic<AnyType>:$captures);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $captures `)` $region attr-dict `:` `(` type($captures) `)` `->` `(` `)`";
}
def FusionRegionOp : PtoOp<"fusion_region", "Ops that another compiler meant to fuse"> {
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict (`:` type($results)^)?";
}
def RegionYieldOp : PtoOp<"yield", "Gives the results of a fusion_region", [Terminator, HasParent<"FusionRegionOp">]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "`(` $values `)` attr-dict `:` `(` type($values) `)` `->` `(` `)`";
}
