//===- LoweredOps.td - Ops that only passes create ---------*- tablegen -*-===//

def ConvertLayoutOp : Symtile_Op<"convert_layout", [Pure,
    SameOperandsAndResultShape, SameOperandsAndResultElementType]> {
  let summary = "(internal) Hands a tile's elements to other threads";
  let arguments = (ins Tile:$source);
  let results = (outs Tile:$result);
  let assemblyFormat =
      "$source attr-dict `:` type($source) `->` type($result)";
}

def PeerOffsetOp : Symtile_Op<"peer_offset", [Pure, Elementwise]> {
  let summary = "(internal) Elements from a local address to a mapped peer's";
  let description = "Unspecified, but harmless, for any other peer.";
  let arguments = (ins Peers:$peer, TypeAttrOf<Symtile_Pointer>:$pointer);
  let results = (outs ScalarOrTile<I64, "an i64">:$result);
  let assemblyFormat = "$peer `in` $pointer" # signature;
}

def IsMappedOp : Symtile_Op<"is_mapped", [Pure, Elementwise]> {
  let summary = "(internal) Whether a peer's heap is mapped here";
  let arguments = (ins Peers:$peer);
  let results = (outs Mask:$result);
  let assemblyFormat = "$peer" # signature;
}

def CheckPeerOp : Symtile_Op<"check_peer", [SameOperandsShape]> {
  let summary = "(internal) Fails the world where `bad` is set";
  let description = "The block exits before its next signal or wait.";
  let arguments = (ins Mask:$bad, Peers:$peer);
  let assemblyFormat = "$bad `,` $peer" # signature;
}

def CheckWorldOp : Symtile_Op<"check_world"> {
  let summary = "(internal) Exits the block if the world had already failed";
  let assemblyFormat = "attr-dict";
}

def ProxyOp : Symtile_Op<"proxy", [AccessOpInterface,
                                   AttrSizedOperandSegments]> {
  let summary = "(internal) Has the host carry out an access to unmapped peers";
  let arguments = (ins Symtile_Pointer:$base, Offsets:$offsets, Peers:$peer,
                       Mask:$mask, Optional<Numbers>:$value,
                       Optional<Numbers>:$compare, Symtile_ProxyKind:$kind,
                       OptionalAttr<Symtile_AtomicKind>:$update,
                       OptionalAttr<I32Attr>:$word);
  let results = (outs Optional<Numbers>:$result);
  let assemblyFormat = [{
    $kind ($update^)? $base `[` $offsets `]` `on` $peer `if` $mask
    (`,` $value^)? (`compare` $compare^)? (`word` $word^)?
  }] # signature;
  let hasVerifier = 1;
}

def WatchdogOp : Symtile_Op<"watchdog"> {
  let summary = "(internal) Exits the block once a loop is past its deadline";
  let description = "The clock starts at zero and is carried round the loop.";
  let arguments = (ins I64:$clock);
  let results = (outs I64:$result);
  let assemblyFormat = "$clock attr-dict";
}

def ExitOp : Symtile_Op<"exit_if"> {
  let summary = "(internal) Returns from the kernel, from any depth";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}
