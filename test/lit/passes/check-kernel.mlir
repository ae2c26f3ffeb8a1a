// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-check-kernel))' --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @fine
func.func @fine(%p: !symtile.ptr<f8E4M3FNUZ>, %x: f64) {
  %c = arith.constant dense<1.0> : tensor<4x8xbf16>
  return
}

// -----
func.func @three_rows() {
  // expected-error @+1 {{must be powers of two}}
  %c = arith.constant dense<1> : tensor<3x8xi32>
  return
}

// -----
func.func @too_large() {
  // expected-error @+1 {{has more than 1048576 elements}}
  %c = arith.constant dense<1> : tensor<4294967296x4294967296xi32>
  return
}

// -----
func.func @unknown_op(%x: f32) {
  // expected-error @+1 {{math.atan is not supported in a kernel}}
  %y = math.atan %x : f32
  return
}

// -----
func.func @recursive() {
  // expected-error @+1 {{cannot be inlined}}
  call @recursive() : () -> ()
  return
}

// -----
// expected-error @+1 {{cannot take an argument of type 'tensor<4xi32>'}}
func.func @tile_argument(%x: tensor<4xi32>) {
  return
}

// -----
// expected-error @+1 {{belong to the device library}}
func.func @symtile_rank() {
  return
}

// -----
func.func @rounding_mode(%x: f32) {
  // expected-error @+1 {{takes no mode}}
  %y = arith.truncf %x toward_zero : f32 to f16
  return
}
