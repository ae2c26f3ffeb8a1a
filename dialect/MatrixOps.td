//===- MatrixOps.td - Products, and their operands' route --*- tablegen -*-===//

def Matrix : 2DTensorOf<[Number]>;

def DotOp : Symtile_Op<"dot", [Pure, AllTypesMatch<["addend", "result"]>]> {
  let summary = "Adds a matrix product to a tile";
  let description = [{
    `lhs` is M x K and `rhs` is K x N. They have one element type, or two FP8
    types. The sum is `f32` for floats of up to 32 bits, `f64` for `f64`, and
    `i32` for signed `i8` or `i32`. Its order is fixed for a compiled kernel. With
    `fast`, `f32` operands may be cut to tf32, and FP8 products may be summed
    with fewer bits.

    ```mlir
    %a = symtile.splat %n : i32 -> tensor<16x32xi32>
    %b = symtile.splat %n : i32 -> tensor<32x8xi32>
    %c = arith.constant dense<0> : tensor<16x8xi32>
    %d = symtile.dot %a, %b, %c
        : tensor<16x32xi32>, tensor<32x8xi32> -> tensor<16x8xi32>
    ```
  }];
  let arguments = (ins Matrix:$lhs, Matrix:$rhs, Matrix:$addend, UnitAttr:$fast);
  let results = (outs Matrix:$result);
  let assemblyFormat = [{
    (`fast` $fast^)? $lhs `,` $rhs `,` $addend attr-dict `:` type($lhs) `,`
    type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def WindowOp : Symtile_Op<"window", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Its operand, with a promise about where it was loaded from";
  let description = [{
    The operand is a `symtile.load` of the block at `[row, column]` of a strided
    array that starts at the load's base, masked to the array's shape. A copy
    engine may then fetch it. A false promise makes the kernel's behaviour
    undefined.

    ```mlir
    %block = symtile.window %tokens at [%n, %n] shape [%n, %n] strides [%one, %one]
        : tensor<4x64xf32>, i32, i32, i64, i64
    ```
  }];
  let arguments = (ins Matrix:$source, I32:$row, I32:$column, Offset:$rows,
                       Offset:$columns, Offset:$rowStride, Offset:$columnStride);
  let results = (outs Matrix:$result);
  let assemblyFormat = [{
    $source `at` `[` $row `,` $column `]` `shape` `[` $rows `,` $columns `]`
    `strides` `[` $rowStride `,` $columnStride `]` attr-dict `:` type($result) `,`
    type($rows) `,` type($columns) `,` type($rowStride) `,` type($columnStride)
  }];
}

def BufferOp : Symtile_Op<"buffer"> {
  let summary = "(internal) Shared memory for a matrix, or for a ring of them";
  let arguments = (ins ConfinedAttr<I32Attr, [IntPositive]>:$slots,
                       OptionalAttr<I32Attr>:$offset);
  let results = (outs Res<Symtile_Buffer, "", [MemAlloc]>:$result);
  let assemblyFormat =
      "$slots (`at` $offset^)? attr-dict `:` qualified(type($result))";
}

def SlotOp : Symtile_Op<"slot", [Pure, AllTypesMatch<["ring", "result"]>]> {
  let summary = "(internal) One matrix of a ring";
  let arguments = (ins Symtile_Buffer:$ring, I32:$index);
  let results = (outs Symtile_Buffer:$result);
  let assemblyFormat =
      "$ring `[` $index `]` attr-dict `:` qualified(type($result))";
}

def StageOp : Symtile_Op<"stage", [MemoryEffects<[MemWrite]>]> {
  let summary = "(internal) Writes a tile to shared memory";
  let arguments = (ins Matrix:$source, Symtile_Buffer:$buffer);
  let assemblyFormat = "$source `into` $buffer" # signature;
}

def CopyOp : Symtile_Op<"copy", [AccessOpInterface]> {
  let summary = "(internal) Starts a load that goes straight to shared memory";
  let arguments = (ins Symtile_Pointer:$base, Offsets:$offsets,
                       Symtile_Buffer:$buffer, Optional<Mask>:$mask);
  let assemblyFormat =
      "$base `[` $offsets `]` `into` $buffer (`if` $mask^)?" # signature;
}

def CopyWindowOp : Symtile_Op<"copy_window"> {
  let summary = "(internal) The same, by a copy engine and a launch's tensor map";
  let description = [{
    The map is that of runtime/driver/Device.h. If `fence`, the copy sees
    all that the block has seen.
  }];
  let arguments = (ins Symtile_Pointer:$base, I32:$outer, I32:$inner,
                       Symtile_Buffer:$buffer, I1:$fence,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<7>]>:$map);
  let assemblyFormat = [{
    $base `[` $outer `,` $inner `]` `into` $buffer `fence` $fence `map` $map
  }] # signature;
}

def CommitOp : Symtile_Op<"commit"> {
  let summary = "(internal) Ends a group of copies, which may be empty";
  let assemblyFormat = "attr-dict";
}

def AwaitOp : Symtile_Op<"await"> {
  let summary = "(internal) Waits for the copies into some slots";
  let description = [{
    `later` groups have been committed since theirs. If `full`, none is empty.
  }];
  let arguments = (ins I1:$full, Variadic<Symtile_Buffer>:$slots, Axis:$later);
  let assemblyFormat = "$slots `later` $later `full` $full" # signature;
}

def MultiplyOp : Symtile_Op<"multiply", [MemoryEffects<[MemRead]>,
                                         AllTypesMatch<["addend", "result"]>]> {
  let summary = "(internal) A dot on chosen instructions, from shared memory";
  let description = [{
    `depth` is the K of one instruction, and each operand's axis says which of its
    sides is K. The layouts are those that the instruction needs. One that is
    `inFlight` only waits for the one before it. Its sum goes to a `symtile.finish`, or
    through the loop's variable to itself.
  }];
  let arguments = (ins AnyTypeOf<[Matrix, Symtile_Buffer]>:$lhs,
                       Symtile_Buffer:$rhs, Matrix:$addend,
                       Symtile_MatrixUnit:$unit, Axis:$depth, Axis:$lhsAxis,
                       Axis:$rhsAxis, Symtile_Layout:$sumLayout,
                       OptionalAttr<Symtile_Layout>:$lhsLayout,
                       UnitAttr:$inFlight);
  let results = (outs Matrix:$result);
  let assemblyFormat = [{
    $unit $depth (`in_flight` $inFlight^)? $lhs `axis` $lhsAxis `,` $rhs `axis`
    $rhsAxis `,` $addend
  }] # signature;
}

def FinishOp : Symtile_Op<"finish", [AllTypesMatch<["sum", "result"]>]> {
  let summary = "(internal) Waits for the last multiply in flight";
  let arguments = (ins Matrix:$sum, Variadic<Symtile_Buffer>:$buffers);
  let results = (outs Matrix:$result);
  let assemblyFormat = "$sum `reading` $buffers" # signature;
}
