// Communication between devices. A remote buffer is a view whose address lies in a peer's window.
include "base.td"

// An instruction written `(values : types) {attributes} -> result`.
class CommOp<string mnemonic, string summary, string family, list<Slot> slots, list<Option> options = []>
    : Instruction<mnemonic, summary, family, slots, options> {
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = specDefinition # [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser& parser, ::mlir::OperationState& state) {
      return ParseCall(parser, state, getSpec());
    }
    void $cppClass::print(::mlir::OpAsmPrinter& printer) { PrintCall(printer, *this); }
  }];
}

class Staging<string keyword> {
  list<Slot> slots = [Slot<"ping", Tile, "Scratch", "", "One", "vec", keyword = keyword>,
                      Slot<"pong", Tile, "Scratch", "", "Optional", "vec", keyword = keyword>];
}
class Group<string role> : Slot<"group", View, role, "", "Many", keyword = "group">;
class Staged<string call, string last = ""> {
  list<string> calls = ["comm::" # call # ", $ping, $pong" # last # ")", "comm::" # call # ", $ping" # last # ")"];
}
defvar Root = Int<"root", required = 1>;

let pipes = "MTE2>MTE3", check = "Remote" in {
  def PutOp : CommOp<"comm.tput", "Copies or adds local memory to a peer's", "RemoteCopy",
      !listconcat([ViewOut<"dst">, ViewIn<"src">], Staging<"buf">.slots),
      [Pick<"atomicType", "atomic_type", "atomic_none">]> {
    let calls = Staged<"TPUT<@atomicType>($dst, $src">.calls;
  }
  def GetOp : CommOp<"comm.tget", "Copies a peer's memory to local memory", "RemoteCopy",
      !listconcat([ViewOut<"dst">, ViewIn<"src">], Staging<"buf">.slots)> {
    let calls = Staged<"TGET($dst, $src">.calls;
  }
  def BroadcastOp : CommOp<"comm.tbroadcast", "Copies src to every member", "Collective",
      !listconcat([ViewIn<"src">], Staging<"recv">.slots, [Group<"Update">]), [Root]> {
    let calls = Staged<"TBROADCAST($group, $src">.calls;
  }
  def ScatterOp : CommOp<"comm.tscatter", "Splits the rows of src among the members", "Collective",
      !listconcat([ViewIn<"src">], Staging<"recv">.slots, [Group<"Update">]), [Root]> {
    let calls = Staged<"TSCATTER($group, $src">.calls;
  }
  def GatherOp : CommOp<"comm.tgather", "Joins the rows of the members", "Collective",
      !listconcat([ViewOut<"dst">], Staging<"recv">.slots, [Group<"Read">]), [Root]> {
    let calls = Staged<"TGATHER($group, $dst">.calls;
  }
  def ReduceOp : CommOp<"comm.treduce", "Combines the members, element by element", "Collective",
      !listconcat([ViewOut<"dst">, Slot<"acc", Tile, "Scratch", "", "One", "vec">],
                  Staging<"recv">.slots, [Group<"Read">]),
      [Pick<"reduceOp", "reduce_op", required = 1>, Root]> {
    let pipes = "MTE2>V>MTE3";
    let calls = Staged<"TREDUCE($group, $dst, $acc", ", @reduceOp">.calls;
  }
}

let pipes = "S" in {
  defvar Compared = [Pick<"cmp", "wait_cmp", required = 1>];
  let a3Types = "i32", check = "Signal" in {
    def NotifyOp : CommOp<"comm.tnotify", "Sets or adds to a signal", "Notify",
        [ViewOut<"signal">, Scalar<"value">], [Pick<"notifyOp", "notify_op", required = 1>]> {
      let calls = ["comm::TNOTIFY($signal, $value, @notifyOp)"];
    }
    def WaitOp : CommOp<"comm.twait", "Spins until every element of a signal compares true", "Await",
        [ViewIn<"signal">, Scalar<"value">], Compared> {
      let calls = ["comm::TWAIT($signal, $value, @cmp)"];
    }
    def TestOp : CommOp<"comm.ttest", "Whether every element of a signal compares true", "Await",
        [ViewIn<"signal">, Scalar<"value">], Compared> {
      let results = (outs I1:$result);
      let calls = ["comm::TTEST($signal, $value, @cmp)"];
    }
  }

  def BuildSessionOp : CommOp<"comm.build_async_session", "A session of the DMA engine", "Session",
      [Slot<"scratch", Tile, "Scratch">, Scalar<"workspace", Pointer>],
      [Int<"sync_id">, Int<"block_bytes", "32768">, Int<"comm_block_offset">, Int<"queue_num", "1">,
       Int<"channel_group_idx", "4294967295">]> {
    let results = (outs AsyncSession:$result);
    let calls = ["comm::BuildAsyncSession<comm::DmaEngine::SDMA>($scratch, "
                 "reinterpret_cast<__gm__ uint8_t*>($workspace), RESULT, @sync_id, "
                 "{@block_bytes, @comm_block_offset, @queue_num}, @channel_group_idx)"];
  }
  def PrefetchContextOp : CommOp<"make_prefetch_async_context", "A context for tprefetch_async", "Session",
      [Scalar<"workspace", Pointer>]> {
    let results = (outs PrefetchContext:$result);
    let calls = ["PrefetchAsyncContext(reinterpret_cast<__gm__ uint8_t*>($workspace))"];
  }
  def PrefetchSessionOp : Instruction<"get_prefetch_async_session", "The session of a context", "Session",
      [Scalar<"context", PrefetchContext>]> {
    let results = (outs AsyncSession:$result);
    let assemblyFormat = "$context attr-dict `:` qualified(type($context)) `->` qualified(type($result))";
    let calls = ["$context.session"];
  }

  let results = (outs AsyncEvent:$result), check = "Flat" in {
    class AsyncCopy<string name, string summary> : CommOp<"comm." # name, summary, "AsyncCopy",
        [ViewOut<"dst">, ViewIn<"src">, Scalar<"session", AsyncSession>]> {
      let calls = ["comm::" # !toupper(name) # "<comm::DmaEngine::SDMA>($dst, $src, $session)"];
    }
    def PutAsyncOp : AsyncCopy<"tput_async", "Starts a flat copy to a peer">;
    def GetAsyncOp : AsyncCopy<"tget_async", "Starts a flat copy from a peer">;
    def PrefetchAsyncOp : CommOp<"tprefetch_async", "Starts to bring a flat view into the cache", "Session",
        [Scalar<"src", View>, Scalar<"context", PrefetchContext>]> {
      let calls = ["TPREFETCH_ASYNC($src, $context)"];
    }
  }
  class Completion<string name, string summary> : CommOp<"comm." # !tolower(name) # "_async_event", summary,
      "AsyncWait", [Scalar<"event", AsyncEvent>, Scalar<"session", AsyncSession>]> {
    let results = (outs I1:$result);
    let calls = ["$event." # name # "($session)"];
  }
  def WaitAsyncOp : Completion<"Wait", "Waits until a copy is complete">;
  def TestAsyncOp : Completion<"Test", "Whether a copy is complete">;
}
