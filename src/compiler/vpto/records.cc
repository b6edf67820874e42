// The latencies of A5 are those that PTOAS's manual publishes from its vendor's simulator. Where it
// has none, an op has that of the most similar one.
#include "compiler/vpto/record.h"

namespace tileweave::pto {
namespace {

using enum Work;

constexpr StringRef kUnary = "x:V mask:M -> V", kBinary = "x:V y:V mask:M -> V",
                    kWithScalar = "x:V y:S mask:M -> V", kShift = "x:V y:I mask:M -> V",
                    kShiftBy = "x:V y:i16 mask:M -> V";
constexpr StringRef kAnyUnary = "x:V mask:M? -> V", kAnyBinary = "x:V y:V mask:M? -> V",
                    kAnyBits = "x:X y:X mask:M? -> X";
constexpr StringRef kCarryOut = "x:V y:V mask:M -> V M",
                    kCarryThrough = "x:V y:V carry:M mask:M -> V M";
constexpr StringRef kReducing = "x:V mask:M -> W", kTwoMasks = "x:M y:M -> M M",
                    kThreeMasks = "x:M y:M mask:M -> M",
                    kCounting = "acc:V x:W mask:N bin:i32 -> V";
constexpr StringRef kPatterned = "pattern='*' -> M", kCountingDown = "count:i32 -> M i32",
                    kByTrip = "trip:i16 count:i32 -> M";
constexpr StringRef kMaskLoad = "base:vec [offset:index] dist='NORM|US|DS' -> M P?",
                    kMaskStore = "x:M base:vec [offset:index] dist='NORM|PK' -> P?",
                    kSprStore = "spr='AR' base:vec [offset:i32] -> P?";
constexpr StringRef kPair = "first:i64 second:i64", kBit = "word:i64 bit:i64 -> i64";

constexpr StringRef kFloats = "f16 f32", kAllFloats = "f16 bf16 f32", kIntegers = "i8 i16 i32 i64",
                    kNumbers = "i8 i16 i32 f16 bf16 f32", kWide = "i8 i16 i32 i64 f16 bf16 f32",
                    kSigned = "i8 i16 i32 f16 f32", kFactors = "i16 i32 f16 bf16 f32";

constexpr StringRef kMode = "pmode=zero|merge", kGrouped = "group=# reassoc pmode=zero|merge",
                    kOlderGroups = "!num_groups=# reassoc",
                    kRelation = "!cmp=eq|ne|lt|le|gt|ge|oeq|one|olt|ole|ogt|oge pmode=zero|merge",
                    kNarrowing = "rounding=R|A|H|Z|F|C saturate=SAT|NOSAT pmode=zero|merge";

constexpr StringRef kMad = "a:left b:right c:acc m:i64 n:i64 k:i64",
                    kMadBias = "a:left b:right c:acc bias:bias m:i64 n:i64 k:i64",
                    kMadClauses =
                        "unit_flag=check_only|check_and_set disable_gemv sat nosat "
                        "tf32_mode=round_even|round_away n_dir";
constexpr StringRef kFixClauses =
    "dst_mode:01=split_m|split_n unit_flag=check_only|check_and_clear pre_quant:1=* pre_relu:012=* "
    "nz2nd nz2dn:1 nz2nz:01 loop3:3 sat=preserve_nan nosat atomic=*";
constexpr StringRef kBursts = "!nburst:3", kLoops = "!nburst:3 loop:3 loop1:3 loop2:3";

constexpr StringRef kOnMemory =
    "dst:vec x:vec y:vec repeats:i64 dst_block:i64 x_block:i64 y_block:i64 dst_step:i64 x_step:i64 "
    "y_step:i64";

#define TILEWEAVE_REPEATS " repeats:i64 dst_block:i64 src_block:i64 dst_step:i64 src_step:i64"
#define TILEWEAVE_BLOCKS \
  "m_start:i64 k_start:i64 m_step:i64 k_step:i64 src_stride:i64 dst_stride:i64"
#define TILEWEAVE_SCALES \
  "x_start:i64 y_start:i64 x_step:i64 y_step:i64 src_stride:i64 dst_stride:i64"
#define TILEWEAVE_LEFT \
  "src:mat dst:left m:i64 k:i64 start_row:i64 start_col:i64 / src:mat dst:left "
#define TILEWEAVE_RIGHT \
  "src:mat dst:right k:i64 n:i64 start_row:i64 start_col:i64 / src:mat dst:right "
#define TILEWEAVE_RESULT " m:i64 n:i64 src_stride:i64 dst_stride:i64"
#define TILEWEAVE_GAPS " sid:i64 count:i64 length:i64 src_step:i64 dst_step:i64"

// clang-format off
constexpr Record kRecords[] = {
    // Arithmetic. The function takes x, y and z.
    {"vabs", kMap, kUnary, "abs", kSigned, {5, 5}},
    {"vneg", kMap, kUnary, "neg", kSigned, {8, 8}},
    {"vexp", kMap, kUnary, "exp", kFloats, {16, 21}},
    {"vln", kMap, kUnary, "log", kFloats, {18, 23}},
    {"vsqrt", kMap, kUnary, "sqrt", kFloats, {17, 22}},
    {"vrelu", kMap, kUnary, "relu", "s32 f16 f32", {5, 5}},
    {"vnot", kMap, kUnary, "not", kWide, {5, 5}},
    {"vadd", kMap, kBinary, "add", kWide, {7, 7}},
    {"vsub", kMap, kBinary, "sub", kWide, {7, 7}},
    {"vmul", kMap, kBinary, "mul", kFactors, {8, 8}},
    {"vdiv", kMap, kBinary, "div", "i16 i32 f16 f32", {17, 22}},
    {"vmax", kMap, kBinary, "max", kNumbers, {7, 7}},
    {"vmin", kMap, kBinary, "min", kNumbers, {7, 7}},
    {"vand", kMap, kBinary, "and", "", {5, 5}},
    {"vor", kMap, kBinary, "or", "", {5, 5}},
    {"vxor", kMap, kBinary, "xor", "", {5, 5}},
    {"vprelu", kMap, kBinary, "prelu", kFloats, {8, 8}},
    {"vshl", kMap, kShift, "shl", kIntegers, {5, 5}},
    {"vshr", kMap, kShift, "shr", kIntegers, {5, 5}},
    {"vshls", kMap, kShiftBy, "shl", kIntegers, {5, 5}},
    {"vshrs", kMap, kShiftBy, "shr", kIntegers, {5, 5}},
    {"vadds", kMap, kWithScalar, "add", kNumbers, {7, 7}},
    {"vmuls", kMap, kWithScalar, "mul", kNumbers, {8, 8}},
    {"vmaxs", kMap, kWithScalar, "max", kNumbers, {7, 7}},
    {"vmins", kMap, kWithScalar, "min", kNumbers, {7, 7}},
    {"vlrelu", kMap, kWithScalar, "prelu", kFloats, {8, 8}},
    {"vmula", kMap, "z:V x:V y:V mask:M -> V", "muladd", kNumbers, {8, 8}},
    {"vmadd", kMap, "x:V y:V z:V mask:M -> V", "muladd", kAllFloats, {8, 8}},
    {"vaxpy", kMap, "x:V z:V y:S mask:M -> V", "muladd", kFloats, {8, 8}},
    {"vaddc", kCarry, kCarryOut, "add", "i32", {7, 7}},
    {"vsubc", kCarry, kCarryOut, "sub", "i32", {7, 7}},
    {"vaddcs", kCarry, kCarryThrough, "add", "i32", {7, 7}},
    {"vsubcs", kCarry, kCarryThrough, "sub", "i32", {7, 7}},
    {"vmull", kWideProduct, "x:V y:V mask:M -> V V", "", "i32", {8, 8}},
    {"vcmp", kCompare, "x:V y:V mask:M cmp='eq|ne|lt|le|gt|ge' -> M", "", kNumbers, {7, 7}},
    {"vcmps", kCompare, "x:V y:S mask:M cmp='eq|ne|lt|le|gt|ge' -> M", "", kNumbers, {7, 7}},
    {"vsel", kSelect, "x:V y:V choice:M -> V", "", kWide, {5, 5}},

    // Conversions. The function comes before the rounding.
    {"vcvt", kConvert, "x:V mask:M -> W", "copy", "", {7, 7}, "rnd=R|A|F|C|Z|O|H sat=SAT|NOSAT part=EVEN|ODD|P0|P1|P2|P3"},
    {"vmulscvt", kConvert, "x:V y:S mask:M rnd='A' part='EVEN|ODD' -> W", "mul", "f32", {8, 8}},
    {"vexpdif", kConvert, "x:V y:V mask:M part='EVEN|ODD' -> W", "expdif", kFloats, {16, 21}},
    {"vtrc", kRound, "x:V mask:M rnd='R|A|F|C|Z' -> V", "", kAllFloats, {7, 7}},
    {"vbitcast", kBitcast, "x:W -> W"},
    {"pbitcast", kBitcast, "x:N -> N"},

    // Reductions. Those with a g take each 32 bytes, and those with a b mark the lanes that match.
    {"vcadd", kReduce, kReducing, "add", kSigned, {17, 22}},
    {"vcmax", kReduce, kUnary, "max", kSigned, {17, 22}},
    {"vcmin", kReduce, kUnary, "min", kSigned, {17, 22}},
    {"vcgadd", kReduce, kUnary, "add", kSigned, {17, 22}},
    {"vcgmax", kReduce, kUnary, "max", kSigned, {17, 22}},
    {"vcgmin", kReduce, kUnary, "min", kSigned, {17, 22}},
    {"vcbmax", kReduce, "x:V mask:M -> V M", "max", kSigned, {17, 22}},
    {"vcbmin", kReduce, "x:V mask:M -> V M", "min", kSigned, {17, 22}},
    {"vcpadd", kReduce, kUnary, "add", kFloats, {7, 7}},
    {"vusqz", kScan, kUnary, "", "s8 s16 s32", {17, 22}},
    {"chistv2", kHistogram, kCounting, "cumulative", "u16", {17, 22}},
    {"dhistv2", kHistogram, kCounting, "plain", "u16", {17, 22}},

    // New vectors, and rearrangement.
    {"vbr", kBroadcast, "x:S -> V", "", "", {5, 5}},
    {"vdup", kBroadcast, "x:Y mask:M -> V", "", "", {5, 5}, "position=LOWEST|HIGHEST"},
    {"vci", kIota, "x:S -> V", "", kSigned, {7, 7}, "order=ASC|DESC"},
    {"vselr", kPermute, "x:V index:I -> V", "", "", {9, 9}},
    {"vintlv", kInterleave, "x:V y:V -> V V", "zip", "", {9, 9}},
    {"vdintlv", kInterleave, "x:V y:V -> V V", "unzip", "", {9, 9}},
    {"vsqz", kSqueeze, kUnary, "", "", {17, 22}},
    {"vpack", kPack, "x:V part='LOWER|HIGHER' -> W", "", "i16 i32", {9, 9}},
    {"vsunpack", kUnpack, "x:V ~half:index -> W", "signed", "i8 i16", {9, 9}},
    {"vzunpack", kUnpack, "x:V ~half:index -> W", "", "i8 i16", {9, 9}},

    // Predicates.
    {"pset_b8", kPattern, kPatterned, "", "", {5, 5}},
    {"pset_b16", kPattern, kPatterned, "", "", {5, 5}},
    {"pset_b32", kPattern, kPatterned, "", "", {5, 5}},
    {"pge_b8", kPattern, kPatterned, "", "", {5, 5}},
    {"pge_b16", kPattern, kPatterned, "", "", {5, 5}},
    {"pge_b32", kPattern, kPatterned, "", "", {5, 5}},
    {"plt_b8", kLeadingLanes, kCountingDown, "", "", {5, 5}},
    {"plt_b16", kLeadingLanes, kCountingDown, "", "", {5, 5}},
    {"plt_b32", kLeadingLanes, kCountingDown, "", "", {5, 5}},
    {"pltm_b8", kLeadingLanes, kByTrip, "", "", {5, 5}},
    {"pltm_b16", kLeadingLanes, kByTrip, "", "", {5, 5}},
    {"pltm_b32", kLeadingLanes, kByTrip, "", "", {5, 5}},
    {"pand", kMaskLogic, kThreeMasks, "and", "", {5, 5}},
    {"por", kMaskLogic, kThreeMasks, "or", "", {5, 5}},
    {"pxor", kMaskLogic, kThreeMasks, "xor", "", {5, 5}},
    {"pnot", kMaskLogic, "x:M mask:M -> M", "not", "", {5, 5}},
    {"psel", kMaskLogic, "x:M y:M choice:M -> M", "select", "", {5, 5}},
    {"ppack", kPack, "x:N part='LOWER|HIGHER' -> N", "", "", {5, 5}},
    {"punpack", kUnpack, "x:N part='LOWER|HIGHER' -> N", "", "", {5, 5}},
    {"pintlv_b8", kInterleave, kTwoMasks, "zip", "", {5, 5}},
    {"pintlv_b16", kInterleave, kTwoMasks, "zip", "", {5, 5}},
    {"pintlv_b32", kInterleave, kTwoMasks, "zip", "", {5, 5}},
    {"pdintlv_b8", kInterleave, kTwoMasks, "unzip", "", {5, 5}},
    {"pdintlv_b16", kInterleave, kTwoMasks, "unzip", "", {5, 5}},
    {"pdintlv_b32", kInterleave, kTwoMasks, "unzip", "", {5, 5}},

    // Loads and stores. One that gives a pointer uses its base as it is, and then adds the offset.
    {"vlds", kLoad, "base:vec [offset] -> V P?", "", "", {9, 9},
     "dist=NORM|BRC_B8|BRC_B16|BRC_B32|US_B8|US_B16|DS_B8|DS_B16|UNPK_B8|UNPK_B16|UNPK_B32|BRC_BLK|"
     "E2B_B16|E2B_B32|UNPK4|SPLT4CHN|SPLT2CHN_B8|SPLT2CHN_B16"},
    {"vldsx2", kLoad, "base:vec [offset:index] dist='BDINTLV|DINTLV_B8|DINTLV_B16|DINTLV_B32' -> V V P?", "", "", {9, 9}},
    {"uvld", kLoad, "base:vec [offset] -> V", "unaligned", "", {9, 9}},
    {"vldus", kLoad, "base:vec align:A offset:index? -> V A P?", "unaligned", "", {9, 9}},
    {"vsldb", kLoad, "base:vec block_stride:i16 repeat_stride:i16 mask:N -> V P?", "", "", {9, 9}},
    {"vsts", kStore, "x:V base:vec [offset] mask:N -> P?", "", "", {9, 9},
     "dist=NORM_B8|NORM_B16|NORM_B32|1PT_B8|1PT_B16|1PT_B32|PK_B16|PK_B32|PK_B64|PK4_B32|MRG4CHN_B8|"
     "MRG2CHN_B8|MRG2CHN_B16"},
    {"vstsx2", kStore, "x:V y:V base:vec [offset:index] dist='INTLV_B8|INTLV_B16|INTLV_B32' mask:N", "", "", {12, 12}},
    {"vsstb", kStore, "x:V base:vec block_stride:i16 repeat_stride:i16 mask:N -> P?", "", "", {9, 9}},
    {"vgather2", kIndexed, "base:vec index:W mask:M -> V", "elements", "", {28, 28}},
    {"vgather2_bc", kIndexed, "base:vec index:W mask:N -> V", "wide", "", {28, 28}},
    {"vgatherb", kIndexed, "base:vec index:W mask:N -> V", "blocks", "", {21, 21}},
    {"vscatter", kIndexed, "x:V base:vec index:W mask:N", "elements", "", {17, 17}},
    {"plds", kMaskTransfer, kMaskLoad, "bytes", "", {9, 9}},
    {"pldi", kMaskTransfer, kMaskLoad, "units", "", {9, 9}},
    {"psts", kMaskTransfer, kMaskStore, "bytes", "", {9, 9}},
    {"psti", kMaskTransfer, kMaskStore, "units", "", {9, 9}},
    {"vldas", kStream, "base:vec -> A", "start", "", {9, 9}},
    {"init_align", kStream, "-> A", "start"},
    {"vstus", kStream, "align:A count:i32 x:V base:vec -> A P?", "append", "", {9, 9}},
    {"vstur", kStream, "align:A x:V base:vec mode='POST_UPDATE|NO_POST_UPDATE' -> A", "append", "", {9, 9}},
    {"pstu", kStream, "align:A x:N base:vec -> A P", "append", "", {9, 9}},
    {"vstas", kStream, "align:A base:vec count:i32 -> P?", "flush", "", {9, 9}},
    {"vstar", kStream, "align:A base:vec", "flush", "", {9, 9}},
    {"sprclr", kStream, "spr='AR'", "clear", "", {5, 5}},
    {"sprsti", kStream, kSprStore, "words", "", {9, 9}},
    {"sprsts", kStream, kSprStore, "bytes", "", {9, 9}},
    {"mem_bar", kBarrier,
     "kind='VV_ALL|VST_VLD|VLD_VST|VST_VST|VS_ALL|VST_LD|VLD_ST|VST_ST|SV_ALL|ST_VLD|LD_VST|ST_VST'", "", "", {1, 1}},
    {"vbitsort", kSort, "dst:vec src:vec index:vec repeats:index", "sort"},
    {"vmrgsort4", kSort, "dst:vec a:vec b:vec c:vec d:vec counts:i64 config:i64", "merge"},

    // The state of a core, and its scalar unit.
    {"set_loop_size_outtoub", kSetting, kPair},
    {"set_loop1_stride_outtoub", kSetting, kPair},
    {"set_loop2_stride_outtoub", kSetting, kPair},
    {"set_loop_size_ubtoout", kSetting, kPair},
    {"set_loop1_stride_ubtoout", kSetting, kPair},
    {"set_loop2_stride_ubtoout", kSetting, kPair},
    {"set_mov_pad_val", kSetting, "value:number"},
    {"set_ctrl", kSetting, "first:i64"},
    {"set_atomic_none", kSetting, "", "atomic"},
    {"set_atomic_add", kSetting, "", "atomic"},
    {"set_atomic_max", kSetting, "", "atomic"},
    {"set_atomic_min", kSetting, "", "atomic"},
    {"set_atomic_f32", kSetting, "", "atomic type"},
    {"set_atomic_f16", kSetting, "", "atomic type"},
    {"set_atomic_bf16", kSetting, "", "atomic type"},
    {"set_atomic_s32", kSetting, "", "atomic type"},
    {"set_atomic_s16", kSetting, "", "atomic type"},
    {"set_atomic_s8", kSetting, "", "atomic type"},
    {"get_ctrl", kScalar, "-> i64", "control"},
    {"get_vms4_sr", kScalar, "-> i16 i16 i16 i16", "merged"},
    {"sbitset0", kScalar, kBit, "clear"},
    {"sbitset1", kScalar, kBit, "set"},
    {"ld_dev", kScalar, "base:gm [offset] -> number", "load"},
    {"st_dev", kScalar, "x:number base:gm [offset]", "store"},
    {"dsb", kScalar, "kind='ALL|DDR|UB|SEQ'", "order"},
    {"dcci", kScalar, "base:P lines='SINGLE_CACHE_LINE|ENTIRE_DATA_CACHE' where='*'?", "order"},

    // DMA. Lengths and steps are bytes from start to start; or with "gaps", 32 bytes and between.
    {"mte_gm_ub", kCopy, "src:gm dst:vec cache:i64 length:i64", "", "", {}, "", "!nburst:3 loop:3 loop1:3 loop2:3 pad:13"},
    {"mte_ub_gm", kCopy, "src:vec dst:gm length:i64", "", "", {}, "", "!nburst:3 l2_cache_ctl:1 loop:3 loop1:3 loop2:3"},
    {"mte_gm_l1", kCopy, "src:gm dst:mat length:i64", "", "", {}, "", kLoops},
    {"mte_l1_ub", kCopy, "src:mat dst:vec length:i64", "gaps", "", {}, "", kLoops},
    {"mte_ub_ub", kCopy, "src:vec dst:vec length:i64", "gaps", "", {}, "", kBursts},
    {"mte_ub_l1", kCopy, "src:vec dst:mat length:i64", "gaps", "", {}, "", kBursts},
    {"mte_l1_bt", kCopy, "src:mat dst:bias length:i64", "gaps", "", {}, "", kBursts},
    {"mte_l1_fb", kCopy, "src:mat dst:scaling length:i64", "gaps", "", {}, "", kBursts},
    {"copy_gm_to_ubuf", kCopy,
     "src:gm dst:vec sid:i64 count:i64 length:i64 left:i64 right:i64 pads:number cache:i64 src_step:i64 dst_step:i64",
     "outtoub", "", {}, "has_pad layout=*"},
    {"copy_ubuf_to_gm", kCopy, "src:vec dst:gm sid:i64 count:i64 length:i64 cache:i64 dst_step:i64 src_step:i64",
     "ubtoout", "", {}, "layout=*"},
    {"copy_gm_to_cbuf", kCopy, "src:gm dst:mat count:i64 length:i64 src_step:i64 dst_step:i64"},
    {"copy_cbuf_to_fbuf", kCopy, "src:mat dst:scaling count:i64 length:i64 src_step:i64 dst_step:i64", "gaps"},
    {"copy_cbuf_to_ubuf", kCopy, "src:mat dst:vec" TILEWEAVE_GAPS, "gaps"},
    {"copy_ubuf_to_cbuf", kCopy, "src:vec dst:mat" TILEWEAVE_GAPS, "gaps"},
    {"copy_ubuf_to_ubuf", kCopy, "src:vec dst:vec" TILEWEAVE_GAPS, "gaps"},
    {"raw_fill_l1", kFill, "dst:mat byte_offset:i64 value:i32 repeat_times:i64 block_num_32b:i64 dst_gap_32b:i64",
     "", "", {}, "!fill_word_bits=#"},

    // The cube core.
    {"mte_gm_l1_frac", kToFractals, "src:gm dst:mat", "", "", {}, "", "nd2nz dn2nz !shape:2 !src_layout:12 !dst_group:4 !ctrl:2"},
    {"mte_l1_l0a", kCubeLoad, TILEWEAVE_LEFT TILEWEAVE_BLOCKS, "", "", {}, "transpose"},
    {"mte_l1_l0b", kCubeLoad, TILEWEAVE_RIGHT TILEWEAVE_BLOCKS, "", "", {}, "transpose"},
    {"mte_l1_l0a_mx", kCubeLoad, TILEWEAVE_LEFT TILEWEAVE_SCALES, "scales"},
    {"mte_l1_l0b_mx", kCubeLoad, TILEWEAVE_RIGHT TILEWEAVE_SCALES, "scales"},
    {"load_cbuf_to_ca", kCubeLoad, "src:mat dst:left " TILEWEAVE_BLOCKS, "whole bytes", "", {}, "transpose"},
    {"load_cbuf_to_cb", kCubeLoad, "src:mat dst:right " TILEWEAVE_BLOCKS, "whole bytes", "", {}, "transpose"},
    {"load_cbuf_to_ca_s4", kCubeLoad, "src:mat dst:left " TILEWEAVE_BLOCKS " transpose:i64", "pairs"},
    {"load_cbuf_to_cb_s4", kCubeLoad, "src:mat dst:right " TILEWEAVE_BLOCKS " transpose:i64", "pairs"},
    {"load_cbuf_to_ca_mx", kCubeLoad, "src:mat dst:left " TILEWEAVE_SCALES, "scales"},
    {"load_cbuf_to_cb_mx", kCubeLoad, "src:mat dst:right " TILEWEAVE_SCALES, "scales"},
    {"mad", kProduct, kMad, "", "", {}, "", kMadClauses},
    {"mad_acc", kProduct, kMad, "add", "", {}, "", kMadClauses},
    {"mad_bias", kProduct, kMadBias, "", "", {}, "", kMadClauses},
    {"mad_mx", kProduct, kMad, "mx", "", {}, "", kMadClauses},
    {"mad_mx_acc", kProduct, kMad, "mx add", "", {}, "", kMadClauses},
    {"mad_mx_bias", kProduct, kMadBias, "mx", "", {}, "", kMadClauses},
    {"mte_l0c_gm", kWriteBack, "src:acc dst:gm" TILEWEAVE_RESULT " sid:i64 cache:i64", "", "", {}, "", kFixClauses},
    {"mte_l0c_l1", kWriteBack, "src:acc dst:mat" TILEWEAVE_RESULT, "", "", {}, "", kFixClauses},
    {"mte_l0c_ub", kWriteBack, "src:acc dst:vec" TILEWEAVE_RESULT, "", "", {}, "", kFixClauses},
    {"copy_matrix_cc_to_ub", kOpaque, "src:acc dst:vec config0:i64 config1:i64"},

    // The vector instructions of A2/A3, which work on memory.
    {"ub.vadd", kOpaque, kOnMemory}, {"ub.vsub", kOpaque, kOnMemory}, {"ub.vmul", kOpaque, kOnMemory},
    {"ub.vdiv", kOpaque, kOnMemory}, {"ub.vmax", kOpaque, kOnMemory}, {"ub.vmin", kOpaque, kOnMemory},
    {"ub.vand", kOpaque, kOnMemory}, {"ub.vor", kOpaque, kOnMemory}, {"ub.vaddrelu", kOpaque, kOnMemory},
    {"ub.vshl", kOpaque, "dst:vec src:vec shift:i64" TILEWEAVE_REPEATS},
    {"ub.vshr", kOpaque, "dst:vec src:vec shift:i64" TILEWEAVE_REPEATS},
    {"ub.vln", kOpaque, "dst:vec src:vec" TILEWEAVE_REPEATS},
    {"ub.vdup", kOpaque, "dst:vec value:number" TILEWEAVE_REPEATS},
    {"ub.set_mask", kOpaque, kPair}, {"ub.set_mask_count", kOpaque, ""}, {"ub.set_mask_norm", kOpaque, ""},

    // VMI.
    {"vmi.vabs", kMap, kAnyUnary, "abs", "s8 s16 s32 f16 bf16 f32", {}, kMode},
    {"vmi.vneg", kMap, kAnyUnary, "neg", kSigned, {}, kMode},
    {"vmi.vexp", kMap, kAnyUnary, "exp", kFloats, {}, kMode},
    {"vmi.vln", kMap, kAnyUnary, "log", kFloats, {}, kMode},
    {"vmi.vsqrt", kMap, kAnyUnary, "sqrt", kFloats, {}, kMode},
    {"vmi.vrelu", kMap, kAnyUnary, "relu", "s32 f16 f32", {}, kMode},
    {"vmi.vnot", kMap, "x:X mask:M? -> X", "not", kIntegers, {}, kMode},
    {"vmi.vadd", kMap, kAnyBinary, "add", kNumbers, {}, kMode},
    {"vmi.vsub", kMap, kAnyBinary, "sub", kNumbers, {}, kMode},
    {"vmi.vmul", kMap, kAnyBinary, "mul", kFactors, {}, kMode},
    {"vmi.vdiv", kMap, kAnyBinary, "div", kFloats, {}, kMode},
    {"vmi.vmax", kMap, kAnyBinary, "max", kNumbers, {}, kMode},
    {"vmi.vmin", kMap, kAnyBinary, "min", kNumbers, {}, kMode},
    {"vmi.vand", kMap, kAnyBits, "and", kIntegers, {}, kMode},
    {"vmi.vor", kMap, kAnyBits, "or", kIntegers, {}, kMode},
    {"vmi.vxor", kMap, kAnyBits, "xor", kIntegers, {}, kMode},
    {"vmi.vprelu", kMap, kBinary, "prelu", kFloats, {}, kMode},
    {"vmi.vshl", kMap, "x:V y:I mask:M? -> V", "shl", kIntegers, {}, kMode},
    {"vmi.vshr", kMap, "x:V y:I mask:M? -> V", "shr", kIntegers, {}, kMode},
    {"vmi.vshls", kMap, kShiftBy, "shl", kIntegers, {}, kMode},
    {"vmi.vshrs", kMap, kShiftBy, "shr", kIntegers, {}, kMode},
    {"vmi.vadds", kMap, kWithScalar, "add", kNumbers, {}, kMode},
    {"vmi.vmuls", kMap, kWithScalar, "mul", "i16 i32 f16 f32", {}, kMode},
    {"vmi.vmaxs", kMap, kWithScalar, "max", kNumbers, {}, kMode},
    {"vmi.vmins", kMap, kWithScalar, "min", kNumbers, {}, kMode},
    {"vmi.vlrelu", kMap, kWithScalar, "prelu", kFloats, {}, kMode},
    {"vmi.vmula", kMap, "z:V x:V y:V mask:M? -> V", "muladd", kNumbers, {}, kMode},
    {"vmi.vaxpy", kMap, "x:V z:V y:S mask:M -> V", "muladd", kFloats, {}, kMode},
    {"vmi.vaddc", kCarry, kCarryOut, "add", "i32"},
    {"vmi.vaddcs", kCarry, kCarryThrough, "add", "i32"},
    {"vmi.vmull", kWideProduct, "x:V y:V mask:M -> V V", "", "i32", {}, "pmode=zero"},
    {"vmi.vcmp", kCompare, "x:V y:V mask:M -> M", "", kNumbers, {}, kRelation},
    {"vmi.vcmps", kCompare, "x:V y:S mask:M -> M", "", kNumbers, {}, kRelation},
    {"vmi.vsel", kSelect, "choice:M x:V y:V -> V", "", "", {}, kMode},
    {"vmi.vcvt", kConvert, "x:V -> W", "copy", "", {}, kNarrowing},
    {"vmi.vexpdif", kConvert, "x:V y:V mask:M -> W", "expdif", kFloats, {}, kMode},
    {"vmi.vinterpret_cast", kBitcast, "x:W -> W"},
    {"vmi.vcadd", kReduce, kReducing, "add", kSigned, {}, kGrouped},
    {"vmi.vcmax", kReduce, kReducing, "max", kNumbers, {}, kGrouped},
    {"vmi.vcmin", kReduce, kReducing, "min", kNumbers, {}, kGrouped},
    {"vmi.vchist", kHistogram, "acc:V x:W mask:N -> V", "cumulative", "i16"},
    {"vmi.vdhist", kHistogram, "acc:V x:W mask:N -> V", "plain", "i16"},
    {"vmi.vbrc", kBroadcast, "x:Y -> V", "", "", {}, "group=#"},
    {"vmi.vci", kIota, "x:S -> V", "", kSigned, {}, "order=ASC|DESC group=#"},
    {"vmi.vselr", kPermute, "x:V index:I -> V"},
    {"vmi.vintlv", kInterleave, "x:V y:V mask:M -> V V", "zip", "", {}, kMode},
    {"vmi.vdintlv", kInterleave, "x:V y:V mask:M -> V V", "unzip", "", {}, kMode},
    {"vmi.pset", kPattern, kPatterned},
    {"vmi.create_mask", kLeadingLanes, "count:index -> M"},
    {"vmi.create_group_mask", kLeadingLanes, "count:index -> M", "", "", {}, "!num_groups=# !group_size=#"},
    {"vmi.vload", kLoad, "base:vec [offset] ~stride:index? ~block_stride:i16? ~repeat_stride:i16? -> V V?", "", "", {},
     "dist_mode=continuous|unpack|brc|dintlv group=# pmode=zero|merge"},
    {"vmi.vstore", kStore, "x:V y:V? base:vec [offset] ~stride:index? ~block_stride:i16? ~repeat_stride:i16? mask:M?",
     "", "", {}, "dist_mode=continuous|dintlv group=# pmode=zero"},
    {"vmi.vsstb", kStore, "x:V base:vec [offset] ~block_stride:i16 mask:M", "", "", {}, "pmode=zero"},
    {"vmi.vgather", kIndexed, "base:vec index:W mask:M -> V", "elements", "", {}, kMode},
    {"vmi.vgatherb", kIndexed, "base:vec index:W mask:M -> V", "bytes", "", {}, kMode},
    {"vmi.vscatter", kIndexed, "x:V base:vec index:W mask:M", "elements", "", {}, kMode},

    // VMI's older and inner forms, which its manual leaves out, and files still have.
    {"vmi.load", kLoad, "base:vec [offset] -> V"},
    {"vmi.group_slot_load", kLoad, "base:vec [offset] ~stride:index -> V", "", "", {}, kOlderGroups},
    {"vmi.stride_load", kLoad, "base:vec [offset] block_stride:i16 repeat_stride:i16 mask:M -> V"},
    {"vmi.expand_load", kOpaque, "base:vec [offset] mask:M rest:V -> V"},
    {"vmi.store", kStore, "x:V base:vec [offset]"},
    {"vmi.masked_store", kStore, "x:V base:vec [offset] mask:M"},
    {"vmi.group_store", kStore, "x:V base:vec [offset] ~stride:index", "", "", {}, kOlderGroups},
    {"vmi.compress_store", kOpaque, "x:V base:vec [offset] mask:M"},
    {"vmi.muli", kMap, "x:V y:V -> V", "mul", "i16 i32"},
    {"vmi.cmpf", kCompare, "cmp='eq|ne|lt|le|gt|ge|oeq|one|olt|ole|ogt|oge' x:V y:V -> M", "", kAllFloats},
    {"vmi.extsi", kConvert, "x:V -> W", "copy", "s8 s16"},
    {"vmi.extui", kConvert, "x:V -> W", "copy", "u8 u16"},
    {"vmi.trunci", kConvert, "x:V -> W", "copy", "i16 i32", {}, kNarrowing},
    {"vmi.truncf", kConvert, "x:V -> W", "copy", "", {}, kNarrowing},
    {"vmi.fptosi", kConvert, "x:V -> W", "copy", kAllFloats, {}, kNarrowing},
    {"vmi.fptoui", kConvert, "x:V -> W", "copy", kAllFloats, {}, kNarrowing},
    {"vmi.sitofp", kConvert, "x:V -> W", "copy", kIntegers},
    {"vmi.group_reduce_addf", kReduce, kReducing, "add", kFloats, {}, kOlderGroups},
    {"vmi.group_reduce_addi", kReduce, kReducing, "add", kIntegers, {}, kOlderGroups},
    {"vmi.group_broadcast", kBroadcast, "x:W -> V", "", "", {}, kOlderGroups},
    {"vmi.active_prefix_index", kScan, "mask:M -> V", "", "u8 u16 u32"},
    {"vmi.compress", kSqueeze, kUnary},
    {"vmi.constant", kConstant, "-> V", "", "", {}, "!value=*"},
    {"vmi.constant_mask", kConstant, "-> M", "", "", {}, "!value=*"},
    {"vmi.shuffle", kPermute, "x:W -> V", "", "", {}, "!indices=*"},
    {"vmi.channel_merge", kInterleave, "x:* -> V", "zip"},
    {"vmi.channel_split", kInterleave, "x:V -> *", "unzip"},
    {"vmi.ensure_layout", kBitcast, "x:W -> W"},
    {"vmi.ensure_mask_layout", kBitcast, "x:N -> N"},
    {"vmi.ensure_mask_granularity", kBitcast, "x:N -> N"},
    {"vmi.pack", kLayout, "x:* -> *"},
    {"vmi.unpack", kLayout, "x:* -> *"},
};
// clang-format on

}  // namespace

std::span<const Record> Records() { return kRecords; }

}  // namespace tileweave::pto
