#ifndef PTO_INTERFACE
#define PTO_INTERFACE

include "mlir/IR/OpBase.td"

// Use it through the class Instruction.
def InstructionOp : OpInterface<"InstructionOp"> {
  let cppNamespace = "::tileweave::pto";
  let methods = [
    StaticInterfaceMethod<"", "const ::tileweave::pto::OpSpec&", "getSpec">,
    InterfaceMethod<"The operands of a slot", "::mlir::OperandRange", "getSlot",
                    (ins "unsigned":$index), "return $_op.getODSOperands(index);">,
  ];
}

#endif
