#include "compiler/driver/lift.h"

#include "base/check.h"

namespace tileweave::pto {

Launch OnlyLaunch(const Machine& machine) {
  const std::vector<Launch> launches = FindLaunches(machine);
  internal::Require(launches.size() == 1,
                    "the file has several kernels, so name one with --kernel");
  Expect(!launches[0].cube || !launches[0].vector, launches[0].main(),
         "it runs only in the simulator and on an NPU, since its cube and vector cores work side "
         "by side");
  return launches[0];
}

Lifted Lift(const Machine& machine, const Launch& launch, const ArrayRef<Datum>* scalars) {
  LiftOptions options = {{}, std::max(launch.vector_cores, 1)};
  mlir::Builder builder(launch.main().getContext());
  for (const BlockArgument argument : launch.main().getArguments()) {
    const size_t position = argument.getArgNumber();
    const Type type = argument.getType();
    LiftOptions::Argument& own = options.arguments.emplace_back(
        IdentityOf(machine.options, argument), nullptr, OwnerOf(machine.options, position));
    if (scalars == nullptr || !IsScalar(type)) continue;
    const Datum& value = (*scalars)[position];
    if (type.isIntOrIndex()) {
      own.constant = builder.getIntegerAttr(
          type.isIndex() ? type : builder.getIntegerType(type.getIntOrFloatBitWidth()),
          value.integer);
    } else {
      own.constant = builder.getFloatAttr(type.isF64() ? type : builder.getF32Type(), value.real);
    }
  }
  return LiftToTiles(launch.main(), options);
}

}  // namespace tileweave::pto
