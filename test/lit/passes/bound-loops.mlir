// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-bound-loops))' | FileCheck %s

// CHECK-LABEL: @polls
// CHECK: scf.while (%[[CLOCK:.*]] = %c0_i64)
// CHECK-NEXT: symtile.load %arg0[%arg1] volatile
// CHECK: scf.condition(%{{.*}}) %[[CLOCK]]
// CHECK: %[[NEXT:.*]] = symtile.watchdog
// CHECK-NEXT: scf.yield %[[NEXT]]
func.func @polls(%p: !symtile.ptr<i32>, %i: i32) {
  scf.while : () -> () {
    %x = symtile.load %p[%i] : (!symtile.ptr<i32>, i32) -> i32
    %again = arith.cmpi ne, %x, %i : i32
    scf.condition(%again)
  } do {
    scf.yield
  }
  return
}

// CHECK-LABEL: @computes
// CHECK-NOT: symtile.watchdog
func.func @computes(%n: i32) {
  %last = scf.while (%i = %n) : (i32) -> i32 {
    %again = arith.cmpi sgt, %i, %n : i32
    scf.condition(%again) %i : i32
  } do {
  ^bb0(%i: i32):
    %next = arith.subi %i, %n : i32
    scf.yield %next : i32
  }
  return
}
