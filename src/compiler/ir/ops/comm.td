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
// pto-isa moves all valid columns of a staging tile, and changes its valid extents as it goes.
class Stages<string view, string tiles = "ping pong"> {
  list<Fact> facts = [
    Events<Both, "MTE2>MTE3 MTE3>MTE2", note = "and 1 with pong", ids = "Amount(0, pong.given)">,
    Lacks<Both, "ping", "e1m2x2 e2m1x2">,
    PassedAs<Both, tiles,
             !subst("VIEW", view, "!ping.fixed_rows || !ping.fixed_cols || VIEW.rows / VIEW.layers % ping.rows != 0 || "
                                  "VIEW.cols % ping.cols != 0"),
             "staging tiles are passed as copies that are no larger than the transfer",
             "ping<" # view # " ping<" # view>];
}
class Stacked<string local> : Fails<Both, "group.layers != 1 || group.cols != " # local # ".cols",
    "the members of group must be matrices with the columns of " # local>;
defvar Root = Int<"root", required = 1>;

let pipes = "MTE2>MTE3", check = "Remote" in {
  def PutOp : CommOp<"comm.tput", "Copies or adds local memory to a peer's", "RemoteCopy",
      !listconcat([ViewOut<"dst">, ViewIn<"src">], Staging<"buf">.slots),
      [Pick<"atomicType", "atomic_type", "atomic_none">]> {
    let facts = Stages<"src">.facts;
    let calls = Staged<"TPUT<@atomicType>($dst, $src">.calls;
  }
  def GetOp : CommOp<"comm.tget", "Copies a peer's memory to local memory", "RemoteCopy",
      !listconcat([ViewOut<"dst">, ViewIn<"src">], Staging<"buf">.slots)> {
    let facts = Stages<"src">.facts;
    let calls = Staged<"TGET($dst, $src">.calls;
  }
  def BroadcastOp : CommOp<"comm.tbroadcast", "Copies src to every member", "Collective",
      !listconcat([ViewIn<"src">], Staging<"recv">.slots, [Group<"Update">]), [Root]> {
    let common = Stages<"src">.facts;
    let facts = [Fails<Both, "group.count == 1 && (src.rows > ping.rows || src.cols > ping.cols)",
                       "for a group of one, ping must hold all of src">];
    let calls = Staged<"TBROADCAST($group, $src">.calls;
  }
  def ScatterOp : CommOp<"comm.tscatter", "Splits the rows of src among the members", "Collective",
      !listconcat([ViewIn<"src">], Staging<"recv">.slots, [Group<"Update">]), [Root]> {
    let common = Stages<"group">.facts;
    let facts = [Stacked<"src">];
    let calls = Staged<"TSCATTER($group, $src">.calls;
  }
  def GatherOp : CommOp<"comm.tgather", "Joins the rows of the members", "Collective",
      !listconcat([ViewOut<"dst">], Staging<"recv">.slots, [Group<"Read">]), [Root]> {
    let common = Stages<"group">.facts;
    let facts = [Stacked<"dst">];
    let calls = Staged<"TGATHER($group, $dst">.calls;
  }
  def ReduceOp : CommOp<"comm.treduce", "Combines the members, element by element", "Collective",
      !listconcat([ViewOut<"dst">, Slot<"acc", Tile, "Scratch", "", "One", "vec">],
                  Staging<"recv">.slots, [Group<"Read">]),
      [Pick<"reduceOp", "reduce_op", required = 1>, Root]> {
    let common = Stages<"dst", "acc ping pong">.facts;
    let facts = [
      Events<Both, "MTE2>V", note = "and 1, and 2 with pong", ids = "Amount(0, 1 + pong.given)">,
      Events<Both, "V>MTE2 V>MTE3">, Apart<Both, "ping pong", "acc">,
      Fails<Both, TypeDiffers<"acc", "ping">.s, "acc and ping must be of one type">];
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
      [Slot<"scratch", Tile, "Scratch", spaces_ = "vec">, Scalar<"workspace", Pointer>],
      [Int<"sync_id">, Int<"block_bytes", "32768">, Int<"comm_block_offset">, Int<"queue_num", "1">,
       Int<"channel_group_idx", "4294967295">]> {
    let results = (outs AsyncSession:$result);
    let facts = [
      Events<Both, "MTE3>MTE2", note = "or rather sync_id", ids = "op.Integer('sync_id')">,
      Fails<Both, "scratch.address == 0", "scratch cannot be at address 0, which pto-isa takes for none">,
      Fails<Both, "op.Integer('sync_id') < 0 || op.Integer('sync_id') > 7 || op.Integer('queue_num') < 1 || "
                  "(op.IsSet('channel_group_idx') && op.Integer('channel_group_idx') >= 0 && "
                  "op.Integer('channel_group_idx') >= Amount(48) / op.Integer('queue_num'))",
            "sync_id must be 0 to 7, queue_num positive, and channel_group_idx below 48 / queue_num">,
      Fails<Both, "op.IsSet('comm_block_offset')", "comm_block_offset would move each copy out of its views; offset those">];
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
      let common = [
        Events<Both, "MTE2>MTE3 MTE3>MTE2", note = "or rather the session's sync_id", ids = "session.number">,
        Fails<Both, "src.cols > 1 && (src.step != 1 || dst.step != 1)", "src and dst cannot have gaps">];
      let calls = ["comm::" # !toupper(name) # "<comm::DmaEngine::SDMA>($dst, $src, $session)"];
    }
    let facts = [CalledAs<A5, "comm::TPUT_ASYNC<comm::DmaEngine::SDMA>($dst, $src, $session); pipe_barrier(PIPE_ALL)",
                          Always, "the pipes are drained after it, as it runs on them, and its event says nothing">] in
    def PutAsyncOp : AsyncCopy<"tput_async", "Starts a flat copy to a peer">;
    def GetAsyncOp : AsyncCopy<"tget_async", "Starts a flat copy from a peer">;
    def PrefetchAsyncOp : CommOp<"tprefetch_async", "Starts to bring a flat view into the cache", "Session",
        [Scalar<"src", View>, Scalar<"context", PrefetchContext>]> {
      let facts = [Events<Both, "MTE3>MTE2">, Borrows<Both, "0", "32", Always, "the first block of vec is its scratch">];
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
