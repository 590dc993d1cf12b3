"""Differentiate a function. The result is a function too, and can be differentiated again."""

from ..ir.builder import Builder
from ..ir.copier import inline
from ..ir.effects import effects
from ..ir.nodes import FLOATS, NO_VIEW, Call, Function, Value, constant, undefined, walk
from ..ir.simplify import inline_calls, simplify, with_local_statics
from ..model.errors import GradientError
from . import barriers, refusals
from .activity import Activity
from .forward import Forward
from .logs import with_logs
from .request import Derivative, Refusal, Request
from .reverse import Reverse


def derive(function: Function, request: Request) -> Derivative:
    """`function` has been simplified."""
    mode = request.mode
    function = with_local_statics(function)
    function = inline_calls(function, lambda call: call.rules.source(mode) == "body")
    if mode == "backward" and request.own_rule:
        _skip_body(function)
    _adopt_plain_stores(function, request)
    activity = Activity(function, request)
    if mode == "forward":
        derivative = Forward(request, activity).function(function)
        return Derivative(simplify(derivative), activity.refusals())
    refused = activity.refusals()
    # A call whose rule is not needed may hold barriers, which have to be repeated like any others.
    calls = (x for x in walk(function.body) if isinstance(x, Call))
    idle = {x for x in calls if effects(x).once and not activity.is_active(x)}
    logged = with_logs(inline_calls(function, idle.__contains__), request)
    activity = activity if logged is function else Activity(logged, request)
    refused += _hidden_barriers(logged, request, activity)
    derivative = Reverse(request, activity, lambda call: _rule(call, request)).function(logged)
    return Derivative(simplify(derivative), refused)


def _skip_body(function: Function) -> None:
    """The backward derivative of a function with a rule is that rule alone."""
    for call in (x for x in function.body if isinstance(x, Call)):
        if call.rules.source("backward") == "rule":
            outputs = [undefined(x.type) for x in call.results]
            call.function = Function(call.function.inputs, [], outputs)


def _adopt_plain_stores(function: Function, request: Request) -> None:
    """A store or an atomic add through `.primal` is still one to the DiffTensorView."""
    for node in walk(function.body):
        if isinstance(node, Value) and node.op in ("view_store", "view_add"):
            view, gradient, *rest = node.args
            if gradient is NO_VIEW and view in request.views and rest[-1].type in FLOATS:
                node.args = (view, request.views[view], *rest)


def _hidden_barriers(function: Function, request: Request, activity: Activity) -> list[Refusal]:
    values = (x for x in walk(function.body) if isinstance(x, Value) and barriers.is_hidden(x))
    unknown = [x for x in values if x.data.barrier == "unknown"]
    if not unknown or not barriers.passes_derivatives_on(function, request, activity):
        return []
    sources = [*request.wrt, *request.views.values()]
    return [Refusal(sources, f"{unknown[0].where}: {refusals.HIDDEN_BARRIER}")]


def _rule(call: Call, request: Request) -> Function | None:
    source = call.rules.source("backward")
    if source == "transpose":
        return _transposed(call)
    return call.rules.rule("backward", request.nested) if source == "rule" else None


def _transposed(call: Call) -> Function:
    """A forward rule is linear in its tangents, so its own reverse mode is the backward rule."""
    rule, count = call.rules.rule("forward", True), len(call.args)
    tangents = rule.inputs[count:]
    linear = Function(rule.inputs, rule.body, rule.outputs[len(call.results) :])
    transpose, refused = derive(linear, Request("backward", tangents, {}, nested=True))
    if refused:
        raise GradientError(refused[0].message)
    build, args, seeds = Builder(), rule.inputs[:count], transpose.inputs[len(rule.inputs) :]
    outputs = inline(build, transpose, [*args, *(constant(x.type, 0) for x in tangents), *seeds])
    return Function([*args, *seeds], build.finish(), outputs)
