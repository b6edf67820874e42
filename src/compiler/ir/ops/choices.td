// The enumerations of the format. All are held by one attribute class, ChoiceAttr.
#ifndef PTO_CHOICES
#define PTO_CHOICES

// `cases` is "text=IsaName ...", or just "text" where the two are the same. An angled choice is
// printed as #pto.name<text>, and any other as #pto<name text>; both are read.
class Choice<string name_, string isa_, string cases_, bit angled_ = 0> {
  string name = name_;
  string isa = isa_;
  string cases = cases_;
  bit angled = angled_;
}
class Precision<string name, string isa> : Choice<name # "_precision", isa # "Algorithm",
    "default=DEFAULT high_precision=HIGH_PRECISION">;
// Classes of ops, which stand for their pipes.
class OpClass<string name> : Choice<name, "",
    "TLOAD=PIPE_MTE2 TSTORE_ACC=PIPE_FIX TSTORE_VEC=PIPE_MTE3 TMOV_M2L=PIPE_MTE1 "
    "TMOV_M2S=PIPE_FIX TMOV_M2B=PIPE_MTE1 TMOV_M2V=PIPE_V TMOV_V2M=PIPE_FIX TMATMUL=PIPE_M "
    "TVEC=PIPE_V TVECWAIT_EVENT=PIPE_V", 1>;

defvar choices = !listconcat([
  Choice<"address_space", "TileType",
      "zero gm mat=Mat left=Left right=Right acc=Acc vec=Vec bias=Bias scaling=Scaling", 1>,
  Choice<"pipe", "",
      "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_FIX PIPE_ALL PIPE_MTE4 PIPE_MTE5 "
      "PIPE_V2", 1>,
  Choice<"event", "",
      "EVENT_ID0 EVENT_ID1 EVENT_ID2 EVENT_ID3 EVENT_ID4 EVENT_ID5 EVENT_ID6 EVENT_ID7", 1>,
  OpClass<"sync_op_type">,
  OpClass<"pipe_event_type">,
  Choice<"kernel_kind", "", "cube vector", 1>,
  Choice<"layout", "Layout", "nd=ND dn=DN nz=NZ mx_a_zz=MX_A_ZZ mx_b_nn=MX_B_NN mx_a_nd=MX_A_ND mx_b_dn=MX_B_DN", 1>,
  Choice<"pad_value", "PadValue", "null=Null zero=Zero max=Max min=Min", 1>,
  Choice<"fence_scope", "", "local_memory=DSB_UB gm=DSB_DDR all=DSB_ALL", 1>,
  Choice<"sync_all_mode", "SyncAllMode", "hard=Hard soft=Soft", 1>,
  Choice<"sync_core_type", "SyncCoreType", "aiv_only=AIVOnly aic_only=AICOnly mix=Mix", 1>,
  Choice<"mask_pattern", "MaskPattern", "P0101 P1010 P0001 P0010 P0100 P1000 P1111", 1>,
  Choice<"acc_to_vec_mode", "AccToVecMode",
      "single_mode_vec0=SingleModeVec0 single_mode_vec1=SingleModeVec1 "
      "dual_mode_split_m=DualModeSplitM dual_mode_split_n=DualModeSplitN", 1>,
  Choice<"tinsert_mode", "TInsertMode", "split2=SPLIT2 split4=SPLIT4", 1>,
  Choice<"round_mode", "RoundMode",
      "NONE=CAST_NONE RINT=CAST_RINT ROUND=CAST_ROUND FLOOR=CAST_FLOOR CEIL=CAST_CEIL "
      "TRUNC=CAST_TRUNC ODD=CAST_ODD CAST_RINT">,
  Choice<"saturation_mode", "SaturationMode", "ON OFF">,
  Choice<"cmp", "CmpMode", "eq=EQ ne=NE lt=LT le=LE gt=GT ge=GE">,
  Choice<"atomic_type", "AtomicType", "atomic_none=AtomicNone atomic_add=AtomicAdd">,
  Choice<"relu_pre_mode", "ReluPreMode", "no_relu=NoRelu normal_relu=NormalRelu">,
  Choice<"st_phase", "STPhase", "unspecified=Unspecified partial=Partial final=Final">,
  Choice<"acc_phase", "AccPhase", "unspecified=Unspecified partial=Partial final=Final">,
  Choice<"coalesce", "Coalesce", "row=Row elem=Elem">,
  Choice<"gather_oob", "GatherOOB", "undefined=Undefined clamp=Clamp wrap=Wrap zero=Zero">,
  Choice<"scatter_oob", "ScatterOOB", "undefined=Undefined skip=Skip clamp=Clamp wrap=Wrap">,
  Choice<"scatter_atomic_op", "ScatterAtomicOp", "none=None add=Add max=Max min=Min">,
  Choice<"scatter_conflict", "ScatterConflict", "last=Last default=Default">,
  Choice<"quant_type", "QuantType", "MXFP8 MXFP4_E2M1 INT8_SYM INT8_ASYM">,
  Choice<"quant_scale_alg", "", "ocp=Ocp nv=Nv">,
  Choice<"mx_group_axis", "", "axis0=0 axis1=1">,
  Choice<"vec_store_mode", "VecStoreMode", "nd=ND nz=NZ">,
  Choice<"print_format", "PrintFormat",
      "width8_precision4=Width8_Precision4 width8_precision2=Width8_Precision2 "
      "width10_precision6=Width10_Precision6">,
  Choice<"notify_op", "comm::NotifyOp", "atomic_add=AtomicAdd set=Set">,
  Choice<"wait_cmp", "comm::WaitCmp", "eq=EQ ne=NE gt=GT ge=GE lt=LT le=LE">,
  Choice<"reduce_op", "comm::ReduceOp", "sum=Sum max=Max min=Min">,
  Choice<"fixpipe_layout", "LayoutMode_t", "nz2nd=NZ2ND nz2dn=NZ2DN nz2nz=NZ2NZ">,
  Choice<"fixpipe_quant", "QuantMode_t",
      "no_convert=NoQuant f32_f16=F322F16 f32_bf16=F322BF16 req8_scalar=REQ8 req8_vec=VREQ8 "
      "deqf16_scalar=DEQF16 deqf16_vec=VDEQF16 qf322b8_pre_scalar=QF322B8_PRE "
      "qf322b8_pre_vec=VQF322B8_PRE qf322f16_pre_scalar=QF322F16_PRE "
      "qf322bf16_pre_scalar=QF322BF16_PRE qs322bf16_pre_scalar=QS322BF16_PRE "
      "qs322bf16_pre_vec=VQS322BF16_PRE qf322hif8_pre_scalar=QF322HIF8_PRE "
      "qf322fp8_pre_scalar=QF322FP8_PRE">,
], !foreach(isa, ["Div", "Exp", "Log", "Pow", "Recip", "Rem", "Fmod", "Sqrt", "Rsqrt"],
            !cast<Choice>(Precision<!tolower(isa), isa>)));

#endif
