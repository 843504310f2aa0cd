"""One sentence for each check that holds, and one for each that fails or could not be made."""

from __future__ import annotations

from ..records import Check, CheckName

HOLDS: dict[CheckName, str] = {
    "control": "The target runs a trivial model correctly.",
    "fails_alone": "Cut out and fed the reference's values, it fails in a new process too.",
    "fails_again": "It is wired like the fault that was proven at {}, and fails in the same way when cut out.",
    "minimal": "With any one of these nodes left out, it no longer fails that way.",
    "inseparable": "These nodes cannot be narrowed further: {}.",
    "lasts_in_place": "It is not the cut that fails: the fault lasts where its results are used.",
    "own_error": "Its last node does not merely enlarge a harmless difference.",
    "beyond_rounding": "The error is small, but float32 rounding moves this result by only {} of its scale.",
    "follows_fill": "Its result follows what lay in new memory: the target reads memory that it never wrote.",
    "reaches_output": "Carried forward by the reference, its wrong values reach the outputs.",
    "adds_to_error": "Alone it stays within the tolerance. With {} more such faults, it makes up the outputs' error.",
    "rest_heals": "With the reference's values in place of {}, the outputs agree.",
    "refused_by_name": "The target names this op type as one that it lacks.",
    "fails_in_file": (
        "Fed the reference's values inside the converted model, these nodes are wrong. Converted anew they are right, "
        "so they cannot be narrowed further, and the cause lies in that conversion."
    ),
    "needs_shell": "It fails only inside its {}, so every cut was put inside one.",
    "steady": "The target gives the same result in every process, whatever lay in its memory.",
    "right_for_operands": "Of the {} tensors that can be seen, none that matters is wrong for the operands it got.",
    "errors_add_up": "Carried forward alone, the errors that these nodes add are enough to explain it.",
    "amplifies": "Fed the target's operands, the reference goes the same way: this node is right.",
    "noise_floor": "The model's noise floor is {}.",
    "iterations_add_up": "Each iteration is right alone, and the body drifts when it is fed its own results.",
    "out_of_range": "The values do not fit float16: {}.",
    "right_in_float32": "In float32 the same target gets these nodes right.",
    "within_rounding": "A correct float16 kernel can be this far off for these operands: {}.",
    "adds_in_dump": "Given the saved operands, the reference computes another result than the one that was saved.",
    "right_unquantised": "Converted with float weights, the model passes.",
    "right_for_weights": "Each of the {} layers does what the reference does with the weights that it really holds.",
    "wrong_for_weights": "Given the weights and the operand that it holds, the reference computes another result.",
    "weights_garbled": "Its weights in the converted file lie further from the model's than {} bits explain.",
    "sparing_heals": "The outputs pass with float weights in {}.",
    "made_there": "The other model makes {}, and nothing in this one does.",
}
OTHERWISE: dict[CheckName, str] = {
    "control": "The target does not run a trivial model correctly either.",
    "fails_alone": "It was not seen to fail alone: {}.",
    "minimal": "Some of these nodes may be innocent: {}.",
    "lasts_in_place": "It may fail only because it was cut out: {}.",
    "own_error": "Its last node may only enlarge a harmless difference: {}.",
    "reaches_output": "Whether it reaches the outputs is not known: {}.",
    "right_in_float32": "The fault is not one of float16 alone: {}.",
    "narrowed": "No part of its body could be blamed: {}.",
    "steady": "The target's result changes from run to run, which may be a fault that was not located.",
    "right_for_weights": "{} layers could not be tested with the weights that they hold.",
    "sparing_heals": "The outputs still fail with float weights in every layer, so something else is lost too.",
    "located": "{}",
    "finished": "The search {}; these nodes were still suspected.",
}


def sentence(check: Check) -> str:
    return (HOLDS if check.holds else OTHERWISE)[check.name].format(check.detail)
