"""Each message between the grader and a worker or a command. The schemas are made from these."""

from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    InstanceOf,
    Strict,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from seqconform.conformance.core.files import explain
from seqconform.conformance.core.results import Dtype, Range
from seqconform.conformance.worker import wire
from seqconform.spec.clause import Frozen

_COUNT = {"type": "integer", "minimum": 0}


def _object(description: str, **fields: Any) -> WithJsonSchema:
    fields = {name.replace("_", "$"): schema for name, schema in fields.items()}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return WithJsonSchema({"description": description, **schema})


Array: TypeAlias = Annotated[
    InstanceOf[np.ndarray],
    _object(
        "An array in C order, whose first byte is at this offset in the message's data.",
        _array=_COUNT,
        dtype={"enum": list(wire.DTYPES)},
        shape={"type": "array", "items": _COUNT},
    ),
]
Handle: TypeAlias = Annotated[
    InstanceOf[wire.Handle], _object("An object that stays in the program.", _handle=_COUNT)
]
Values: TypeAlias = Annotated[
    list[Any],
    Strict(),
    Field(description="Each is an array, a handle, a dict of arrays, or plain JSON."),
]
Count: TypeAlias = Annotated[int, Strict(), Field(ge=0, lt=2**63)]
Name: TypeAlias = Annotated[str, Field(max_length=1_000)]
Feature = Literal[
    "gradients",
    "update",
    "views",
    "reread",
    "repeat",
    "footprint",
    "allocated",
    "nudge",
    "training",
    "threads",
    "copy",
]
Manner = Literal[
    "overwritten", "handed on", "shared", "offset storage", "sliced", "expanded", "int32",
    "inference mode", "autocast", "float64 default", "more threads", "another thread",
    "two threads", "watched", "interrupted",
]  # fmt: skip
Layout = Literal[
    "contiguous", "by token", "batch second", "transposed", "sliced", "expanded", "far apart"
]


class Request(Frozen):
    model_config = ConfigDict(extra="allow")  # a later release may add fields


class Load(Request):
    """The first request to each process."""

    action: Literal["load"]
    dtype: Dtype
    device: str
    seed: int = Field(default=0, description="The run's, for a model that draws its own weights.")
    model: str | None = Field(default=None, description="What --model gave.")
    trust_remote_code: bool = False


class Nudge(Frozen):
    """Multiply the result of each product by 1 + size × a standard normal draw."""

    size: float = Field(description="A negative one mirrors the same draws.")
    seed: int


class _Invocation(Request):
    name: str = Field(description="An operation, or a method of `owner`.")
    owner: Handle | None
    arguments: Values
    wide: list[int] = Field(description="The arguments that stay float32 in a 16-bit run.")
    outputs: list[tuple[str, str]] = Field(description="The name and the kind of each result.")
    layout: Layout = "contiguous"


class Call(_Invocation):
    """Call an operation or a method. `layout` is that of the arguments."""

    action: Literal["call"]
    methods: list[str] = Field(default=[], description="Those that the result may have.")
    reuse_buffers: bool = Field(default=False, description="Use the last call's memory again.")
    manner: Manner | None = Field(default=None, description="Only one that the program has listed.")
    at: int = Field(default=0, description="The allocation that fails, if it is `interrupted`.")
    in_place: list[int] = Field(
        default=[], description="With a manner: the arguments it may write."
    )
    nudge: Nudge | None = Field(default=None, description="Only with the feature of that name.")


class Gradients(_Invocation):
    """Differentiate the sum of result · cotangent. `layout` is that of the cotangents."""

    action: Literal["gradients"]
    cotangents: list[Array | None] = Field(description="One for each result; null stands for 0.")
    meanwhile: Values = Field(default=[], description="Another call, to make between the passes.")
    tied: dict[str, str] = Field(default={}, description="Pairs of weights that are one tensor.")


class Record(_Invocation):
    """A training loop's forward pass, whose graph is kept. `layout` is that of the arguments."""

    action: Literal["record"]
    names: list[str] = Field(description="Those of the arguments.")
    drop: bool = Field(default=False, description="First free all earlier passes.")
    manner: Literal[
        "plain",
        "no_grad",
        "inference_mode",
        "autocast",
        "computed inputs",
        "offloaded",
        "checkpoint",
        "reentrant checkpoint",
    ] = "plain"
    frozen: list[str] = Field(default=[], description="The arrays that need no gradient.")
    same: list[str] = Field(default=[], description="Arguments that are one tensor: the first.")
    reuse: int | None = Field(
        default=None, description="Put the values in the tensors of this pass."
    )
    in_place: list[int] = Field(default=[], description="Arguments that each run gets a copy of.")


class Backpropagate(Request):
    """One backward pass, from the sum of the losses of some recorded passes."""

    action: Literal["backpropagate"]
    losses: list[tuple[int, list[Array | None]]] = Field(description="A pass, and its cotangents.")
    manner: Literal["backward", "retain_graph", "autograd.grad", "create_graph"] = "backward"
    accumulate: bool = Field(default=False, description="Add to the gradients that are there.")
    overwrite: Literal["results", "inputs"] | None = Field(
        default=None, description="What the caller first changes in place."
    )
    whole: bool = Field(default=False, description="Otherwise large gradients are sampled.")


class Alter(Request):
    """Switch a model's mode, freeze some of it, copy it, or give it new weights in a named way."""

    action: Literal["alter"]
    owner: Handle
    change: str
    weights: dict[str, Array]
    frozen: list[str]


class Copy(Request):
    """Make a deep copy of a state, or if there is none of the model itself."""

    action: Literal["copy"]
    owner: Handle
    state: Handle | None
    pickled: bool = Field(description="Whether to save and load it instead, within the program.")


class Keep(Request):
    """Forget all results, and all objects but these."""

    action: Literal["keep"]
    handles: list[Handle]
    threads: int | None = Field(
        default=None, description="With `threads`: use at most so many from now on, or all if 0."
    )


class Update(Request):
    """Overwrite the tensors that a model trains, apart from those in `kept`."""

    action: Literal["update"]
    owner: Handle
    weights: dict[str, Array]
    kept: list[str]


class Reread(Request):
    """Send the results of a call as they are now. Calls count from 0 after each `keep`."""

    action: Literal["reread"]
    call: int


class Repeat(Request):
    """Repeat the last call for so long, and send the results that are furthest from its own."""

    action: Literal["repeat"]
    seconds: float


class Footprint(Request):
    """Count the bytes that these objects hold together."""

    action: Literal["footprint"]
    handles: list[Handle]


class Allocated(Request):
    """Call a method, and list the bytes of each array that it makes, or just their peak."""

    action: Literal["allocated"]
    owner: Handle
    name: str
    arguments: Values


class _Rising(Range):
    step: int = Field(ge=1)

    @model_validator(mode="after")
    def _has_a_value(self) -> Self:
        if self.start >= self.stop:
            raise ValueError("the range is empty")
        return self


_Listed: TypeAlias = Annotated[tuple[bool | int | float | Name | None, ...], Field(min_length=1)]
SupportedSizes: TypeAlias = dict[Name, _Rising | _Listed | Name]


class Loaded(Frozen):
    """What the program offers. The fields are an adapter's declarations."""

    framework: Name = Field(description="For the report, such as C.")
    operations: list[Name] = Field(min_length=1)
    features: list[Feature] = Field(default=[], description="The optional parts that it speaks.")
    manners: list[Manner] = Field(default=[], description="Those in which it can make a call.")
    supports: dict[Name, SupportedSizes] = Field(default={})
    backward: list[Name] | None = Field(
        default=None, description="The operations that have gradients, if only some do."
    )
    autograd: list[Name] = Field(
        default=[], description="With `training`, the operations that torch differentiates."
    )
    unsupported: dict[Name, Name] = Field(default={})
    compiles_for: dict[Name, list[Name]] = Field(default={})
    readings: dict[Name, Name] = Field(default={})
    loads_weights: bool = True
    versions: dict[Name, Name] = Field(default={})


class Results(Frozen):
    results: Values


class Called(Results):
    changed: list[Count] | None = Field(
        default=None, description="The arguments that the call wrote to, if the program looks."
    )
    methods: list[Name] = Field(default=[], description="Of a model, the methods that it has.")


_ByName: TypeAlias = dict[Name, Array | None]


class Differentiated(Results):
    gradients: Annotated[list[Array | _ByName | None], Strict()] | _ByName = Field(
        description="For each argument, like it or null. For a method, by the weights' names."
    )


_Effects: TypeAlias = Annotated[list[Name], Field(description="What else the step has changed.")]


class Recorded(Results):
    number: Count
    has_graph: bool
    effects: _Effects


class Backpropagated(Frozen):
    gradients: list[_ByName] = Field(description="For each loss, those of its pass's variables.")
    effects: _Effects


class Altered(Frozen):
    model: Handle | None = Field(description="Null if the change does not apply to the model.")


class Done(Frozen):
    """An empty object."""


class Measured(Frozen):
    bytes: Count


class Itemised(Frozen):
    bytes: list[Count]


class Declined(Frozen):
    """The program does not take this case."""

    declined: str


class Raised(Frozen):
    """The code being graded reported an error, which is the right answer to bad input."""

    raised: str
    traceback: str = ""
    fatal: bool = Field(
        default=False, description="The process can do no more work, as after a CUDA fault."
    )


class Malformed(Frozen):
    """The code being graded returned something that its contract does not allow."""

    malformed: str


EXCHANGES: dict[str, tuple[type[Request], type[Frozen]]] = {
    "load": (Load, Loaded),
    "call": (Call, Called),
    "keep": (Keep, Done),
    "copy": (Copy, Results),
    "gradients": (Gradients, Differentiated),
    "record": (Record, Recorded),
    "backpropagate": (Backpropagate, Backpropagated),
    "alter": (Alter, Altered),
    "update": (Update, Done),
    "reread": (Reread, Results),
    "repeat": (Repeat, Results),
    "footprint": (Footprint, Measured),
    "allocated": (Allocated, Itemised),
}
REFUSALS: dict[str, type[Frozen]] = {"declined": Declined, "raised": Raised, "malformed": Malformed}


def parse_reply(action: str, message: dict[str, Any]) -> Any:
    """The reply to `action`, or one of the refusals. Anything else is garbled."""
    model = next((REFUSALS[key] for key in REFUSALS if key in message), EXCHANGES[action][1])
    try:
        return model.model_validate(message)
    except ValidationError as error:
        problems = "; ".join(explain(error, model)[:3])
        raise wire.Garbled(f"sent a reply to `{action}` that is not valid: {problems}") from None
