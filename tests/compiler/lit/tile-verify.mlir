// RUN: %diagnose --tile-to-a3

func.func @body_of_another_type(%n: index) {
  // expected-error @below {{needs a body from the elements of its inputs to one of its result}}
  %0 = tile.map[%n, %n] () -> tensor<4x4xf32> {
    %c = arith.constant 1 : i32
    tile.yield %c : i32
  }
  return
}

// -----

func.func @body_with_an_effect(%n: index, %holds: i1, %x: f32) {
  %0 = tile.map[%n, %n] () -> tensor<4x4xf32> {
    // expected-error @below {{cannot stand in a body}}
    tile.check %holds, "no"
    tile.yield %x : f32
  }
  return
}

// -----

func.func @carried_without_extents(%n: index) {
  %0 = tile.index[%n, %n] -> tensor<1x8xi32>
  %1 = scf.for %i = %n to %n step %n iter_args(%t = %0) -> tensor<1x8xi32> {
    // expected-error @below {{must pass through tile.sized}}
    scf.yield %t : tensor<1x8xi32>
  }
  return
}

// -----

func.func @fp8(%x: !tile.memory<f8E4M3FN>, %n: index) {
  %c1 = arith.constant 1 : index
  %w = tile.window %x[%n] [%c1, %n] [%c1, %c1] : <f8E4M3FN> -> <f8E4M3FN>
  // expected-error @below {{A2/A3 has no floats of 8 or 4 bits. Use arch='a5'}}
  %0 = tile.load[%c1, %n] %w : !tile.window<f8E4M3FN> -> tensor<1x32xf8E4M3FN>
  tile.store %0, %w : tensor<1x32xf8E4M3FN>, !tile.window<f8E4M3FN>
  return
}

// -----

func.func @atomic_maximum(%x: !tile.memory<i32>, %n: index) {
  %c1 = arith.constant 1 : index
  %w = tile.window %x[%n] [%c1, %n] [%c1, %c1] : <i32> -> <i32>
  %0 = tile.index[%c1, %n] -> tensor<1x8xi32>
  // expected-error @below {{A2/A3 has no atomic maximum}}
  tile.atomic %0, %w {maximum} : tensor<1x8xi32>, !tile.window<i32>
  return
}
