// What pto-isa's device headers do beyond an op's plain meaning. FactKind (spec.h) explains each
// kind. Conditions and sizes are C++ over Amount, with ' for ". They see each operand as a Shape,
// by its slot's name, and the whole as `op` (shapes.h).
#ifndef PTO_FACTS
#define PTO_FACTS

// mlir-tblgen takes a single $ for a placeholder of its own.
class Quote<string text> { string s = "\"" # !subst("$", "$$", text) # "\""; }
class Bool<bit value> { string s = !if(value, "true", "false"); }

defvar A3 = "A2/A3";
defvar A5 = "A5";
defvar Both = "";
defvar Always = "true";

class Fact<string kind_, string on_, string when, string note_, string slots_ = "", string detail_ = "",
           string element = "", string rows = "0", string cols = "0", string bound = "0", bit spare = 0> {
  string kind = kind_;
  string on = on_;
  string note = note_;
  string slots = slots_;
  string detail = detail_;
  string spec = "Fact{" # !interleave(["FactKind::k" # kind_, Bool<!ne(on_, A5)>.s, Bool<!ne(on_, A3)>.s,
      Bool<spare>.s, Quote<slots_>.s, Quote<detail_>.s, Quote<element>.s, Quote<note_>.s,
      "[](const Shapes& op, const Shape* slots) { OPERANDS return Claim{" #
      !subst("'", "\"", !interleave([when, rows, cols, bound], ", ")) # "}; }"], ", ") # "}";
}

// In these, the note says when the fact holds.
class Events<string on, string flags, string when = Always, string note = "", string ids = "0">
    : Fact<"Events", on, when, note, detail_ = flags, bound = ids>;
// The scalar unit does some of the work, between flags that make it look like the vector unit's.
class OnScalarUnit<string on, string when = Always, string note = ""> : Events<on, "V>S S>V", when, note>;
class Touches<string on, string slots, string pipes, string when = Always, string note = "">
    : Fact<"Touches", on, when, note, slots, pipes>;
class Scratch<string on, string element, string rows, string cols, string when = Always, string note = "",
              string used = "0", bit spare = 0>
    : Fact<"Scratch", on, when, note, "tmp", "", element, rows, cols, used, spare>;
class FlatScratch<string on, string element, string count, string when = Always, string note = "", bit spare = 0>
    : Scratch<on, element, "1", count, when, note, count, spare>;
class Spoils<string on, string slots, string when = Always, string note = "">
    : Fact<"Spoils", on, when, note, slots>;
class Apart<string on, string slots, string from = "dst", string when = Always, string note = "", bit spare = 0>
    : Fact<"Apart", on, when, note, slots, from, spare = spare>;
class Tied<string on, string slot, string to, string divisor = "1", string when = Always, string note = "">
    : Fact<"Tied", on, when, note, slot, to, bound = divisor>;
class Guarded<string on, string slot, string when = Always>
    : Fact<"Guarded", on, when # " && (" # slot # ".rows == 0 || " # slot # ".cols == 0)", "", slot>;

// In these, the note says it all.
class CoreFlags<string when, string mask, string note> : Fact<"CoreFlags", Both, when, note, bound = mask>;
class Borrows<string on, string address, string bytes, string when, string note>
    : Fact<"Borrows", on, when, note, rows = address, cols = bytes>;
class Fails<string on, string when, string note> : Fact<"Fails", on, when, note>;
class Overruns<string on, string slot, string rows, string from, string to, string when, string note>
    : Fact<"Overruns", on, when # " && " # to # " > " # from, note, slot, rows = rows, cols = to, bound = from>;
class SamePitch<string on, string slot, string as, string when = Always>
    : Fact<"SamePitch", on, when # " && " # slot # ".pitch != " # as # ".pitch",
           "the rows of " # slot # " must lie as far apart as those of " # as, slot, as>;
class PassedAs<string on, string slots, string when, string note, string valid = "own own", string element = "">
    : Fact<"PassedAs", on, when, note, slots, valid, element>;
class CalledAs<string on, string call, string when, string note>
    : Fact<"CalledAs", on, when, note, detail_ = call>;

// `cols` columns of dst are meant, but whole blocks of 32 bytes are written.
class WholeBlocks<string on, string rows = "dst.rows", string cols = "dst.cols", string when = Always>
    : Overruns<on, "dst", rows, cols, "Align(" # cols # ", dst.block)", when,
               "each row of dst is written up to a multiple of 32 bytes">;
class Lacks<string on, string slot, string types, string when = Always>
    : Fails<on, when # " && " # slot # ".Is('" # types # "')",
            slot # " cannot have elements of " # !subst(" ", " or ", types)>;
class NoWindow<string on, string slot, string when = Always>
    : Fails<on, when # " && " # slot # ".narrowed",
            slot # " cannot be a window with other elements beside it, which pto-isa takes for its own">;
class ValidDiffers<string a, string b> {
  string s = "(" # a # ".rows != " # b # ".rows || " # a # ".cols != " # b # ".cols)";
}
class TypeDiffers<string a, string b> {
  string s = "(" # a # ".value.getType() != " # b # ".value.getType())";
}

#endif
