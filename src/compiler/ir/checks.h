// The rules that op records name in `check`. Each refuses an op that breaks one. They run after the
// rules of the slots, so operands have the kinds, spaces and element types that those state.
#pragma once

#include "compiler/ir/instruction.h"

namespace tileweave::pto {

// check_vector.cc
void CheckPower(const Instruction& op);
void CheckOneScalar(const Instruction& op);
void CheckLastIsApart(const Instruction& op);
void CheckAxpy(const Instruction& op);
void CheckPartial(const Instruction& op);
void CheckMask(const Instruction& op);
void CheckReduce(const Instruction& op);
void CheckHistogram(const Instruction& op);
void CheckBroadcast(const Instruction& op);
void CheckTriangle(const Instruction& op);
void CheckRandom(const Instruction& op);
void CheckTranspose(const Instruction& op);
void CheckConcat(const Instruction& op);
void CheckGather(const Instruction& op);
void CheckScatter(const Instruction& op);
void CheckMerge(const Instruction& op);

// check_move.cc
void CheckLoad(const Instruction& op);
void CheckStore(const Instruction& op);
void CheckMove(const Instruction& op);
void CheckFillPad(const Instruction& op);
void CheckIndexed(const Instruction& op);

// check_numbers.cc
void CheckMatmul(const Instruction& op);
void CheckGemv(const Instruction& op);
void CheckConvert(const Instruction& op);
void CheckQuantize(const Instruction& op);
void CheckQuantizeMx(const Instruction& op);

// check_global.cc
void CheckElement(const Instruction& op);
void CheckPrintTile(const Instruction& op);
void CheckPrint(const Instruction& op);
void CheckGlobal(const Instruction& op);
void CheckSyncAll(const Instruction& op);
void CheckRemote(const Instruction& op);
void CheckSignal(const Instruction& op);
void CheckFlat(const Instruction& op);

}  // namespace tileweave::pto
