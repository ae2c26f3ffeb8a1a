// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-widen-offsets))' | FileCheck %s

// The product is 64-bit as an offset and in its mask, and 32-bit as a value.
// CHECK-LABEL: @wide
// CHECK: %[[AT:.*]] = arith.muli {{.*}} : i64
// CHECK: %[[MASK:.*]] = arith.cmpi slt, %[[AT]], {{.*}} : i64
// CHECK: arith.muli {{.*}} : i32
// CHECK: symtile.store %{{.*}}[%[[AT]]], %{{.*}} if %[[MASK]] : (!symtile.ptr<i32>, i64, i32, i1)
func.func @wide(%p: !symtile.ptr<i32>, %stride: i32, %n: i32) attributes {symtile.wide} {
  %block = symtile.program_id 0
  %at = arith.muli %block, %stride : i32
  %mask = arith.cmpi slt, %at, %n : i32
  %hash = arith.muli %at, %n : i32
  symtile.store %p[%at], %hash if %mask : (!symtile.ptr<i32>, i32, i32, i1) -> ()
  return
}

// CHECK-LABEL: @carried
// CHECK: scf.for {{.*}} -> (i64) : i64
// CHECK: arith.addi {{.*}} : i64
func.func @carried(%p: !symtile.ptr<i32>, %stride: i32, %n: i32) attributes {symtile.wide} {
  %last = scf.for %i = %stride to %n step %stride iter_args(%at = %n) -> (i32) : i32 {
    symtile.store %p[%at], %n : (!symtile.ptr<i32>, i32, i32) -> ()
    %next = arith.addi %at, %stride : i32
    scf.yield %next : i32
  }
  return
}

// CHECK-LABEL: @narrow
// CHECK-NOT: i64
func.func @narrow(%p: !symtile.ptr<i32>, %stride: i32) {
  %at = arith.muli %stride, %stride : i32
  symtile.store %p[%at], %at : (!symtile.ptr<i32>, i32, i32) -> ()
  return
}
