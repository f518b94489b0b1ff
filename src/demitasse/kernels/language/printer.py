"""Printing a function as C that trusts its indices and its arithmetic, as the built-in kernels may."""

import ast
import builtins
import inspect
import math
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from demitasse.errors import CompileError
from demitasse.ops.custom import fault_in, uniform

MAX_ARRAY_RANK = 6  # as in language.h

_C_TYPES = {"int": "int", "bool": "int", "float": "float", "Array": "Array"}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.And: "&&", ast.Or: "||"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_BUILT_INS: dict[Any, tuple[str, tuple[str, ...], str]] = {  # the C, the parameters' types, the result's
    int: ("(int)({})", ("any",), "int"),
    float: ("{}", ("float",), "float"),
    math.floor: ("(int)floorf({})", ("float",), "int"),
    math.ceil: ("(int)ceilf({})", ("float",), "int"),
    math.exp: ("expf({})", ("float",), "float"),
    math.log: ("logf({})", ("float",), "float"),
    math.log1p: ("log1pf({})", ("float",), "float"),
    math.sqrt: ("sqrtf({})", ("float",), "float"),
    math.tanh: ("tanhf({})", ("float",), "float"),
    uniform: ("uniform_at({}, {})", ("int", "int"), "float"),
    fault_in: ("fault_in({})", ("float",), "int"),
}


class Expression(NamedTuple):
    code: str
    type: str
    literal: float | None = None

    @property
    def as_float(self) -> str:
        if self.type == "float":
            return self.code
        return f"(float){self.code}" if self.literal is None else _float_literal(self.literal)


class Use(NamedTuple):
    """A place that suits only arrays with some numbers of axes."""

    parameter: int
    ranks: range
    place: str
    text: str


class Translation(NamedTuple):
    name: str
    parameters: tuple[str, ...]  # their C types
    result: str
    definitions: tuple[str, ...]  # the helpers first
    uses: tuple[Use, ...]  # the helpers' too
    faults: tuple[str, ...] = ()  # the messages of a checked kernel, which numbers them from 1

    def check_rank(self, parameter: int, rank: int) -> None:
        for use in self.uses:
            if use.parameter == parameter and rank not in use.ranks:
                raise CompileError(f"{use.place}: the array has {rank} axes: {use.text}")


def identifier(name: str) -> str:
    """A C name that is no keyword, macro or built-in of any dialect."""
    return "v_" + name.encode("punycode").decode().replace("-", "_")


def _float_literal(number: float) -> str:
    text = f"({float(number)!r}f)"
    return text.replace("inff", "POSITIVE_INFINITY").replace("nanf", "float_from_bits(0x7fc00000)")


def _in_common_type(*values: Expression) -> tuple[list[str], str]:
    kind = "float" if any(value.type == "float" for value in values) else "int"
    return [value.code if kind == "int" else value.as_float for value in values], kind


class Printer:
    passed_on: tuple[tuple[str, str], ...] = ()  # C parameters that every function has, by type and name

    def __init__(self, function: Callable[..., Any], callers: tuple[Callable[..., Any], ...]) -> None:
        self.function, self.callers = function, (*callers, function)
        try:
            source = inspect.getsource(function)
        except (OSError, TypeError) as error:
            raise CompileError(f"the source of the kernel {function!r} cannot be read: {error}") from None
        self.tree = ast.parse(textwrap.dedent(source)).body[0]
        self.outer = vars(builtins) | function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        self.types: dict[str, str] = {}
        self.helpers: dict[str, None] = {}
        self.uses: list[Use] = []
        self.temporaries = 0

    def place(self, node: ast.AST) -> str:
        code = self.function.__code__
        return f"{code.co_filename}:{code.co_firstlineno + getattr(node, 'lineno', 1) - 1}"

    def refuse(self, node: ast.AST, reason: str) -> NoReturn:
        raise CompileError(f"{self.place(node)}: {reason}: {ast.unparse(node).splitlines()[0]}")

    def position(self, array: ast.expr) -> int:
        """Only parameters can be arrays."""
        return list(self.types).index(ast.unparse(array))

    def used(self, node: ast.expr, array: ast.expr, ranks: range) -> str:
        name = self.converted(array, "Array")
        self.uses.append(Use(self.position(array), ranks, self.place(node), ast.unparse(node)))
        return name

    def translate(self) -> Translation:
        tree = self.tree
        if not isinstance(tree, ast.FunctionDef):
            self.refuse(tree, "a kernel must be written with def")
        self.types = {
            parameter.arg: self.annotation(parameter, parameter.annotation) for parameter in tree.args.args
        }
        parameters = dict(self.types)
        self.result = self.annotation(tree, tree.returns)
        if not isinstance(tree.body[-1], ast.Return):
            self.refuse(tree.body[-1], "a kernel must end with return")
        body = self.block(tree.body)
        declared = ["    " + self.declaration(name) for name in self.types if name not in parameters]
        own = [(kind, identifier(name)) for name, kind in parameters.items()]
        signature = ", ".join(map(" ".join, [*self.passed_on, *own]))
        name = "call_" + identifier(tree.name)
        definition = "\n".join([f"FUNCTION {self.result} {name}({signature}) {{", *declared, *body, "}\n"])
        definitions = (*self.helpers, definition)
        return Translation(name, tuple(parameters.values()), self.result, definitions, tuple(self.uses))

    def declaration(self, name: str) -> str:
        return f"{self.types[name]} {identifier(name)} = 0;"

    def annotation(self, node: ast.AST, annotation: ast.expr | None) -> str:
        name = ast.unparse(annotation).rpartition(".")[2] if annotation else ""
        if name not in _C_TYPES:
            self.refuse(node, "parameters and the result need an annotation of int, float, bool or Array")
        return _C_TYPES[name]

    def block(self, body: list[ast.stmt]) -> list[str]:
        return ["    " + line for statement in body for line in self.statement(statement)]

    def statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                return []
            case ast.Break() | ast.Continue():
                return [ast.unparse(node) + ";"]
            case ast.Return(ast.expr() as value):
                return [f"return {self.converted(value, self.result)};"]
            case ast.Assign([ast.Name() as target], value):
                return [self.assign(target, self.number(value))]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                held = [self.hold(self.number(value)) for value in values]
                return [line for line, _ in held] + [self.assign(t, v) for t, (_, v) in zip(targets, held)]
            case ast.AugAssign(ast.Name() as target, operator, value):
                return [
                    self.assign(
                        target, self.number(ast.copy_location(ast.BinOp(target, operator, value), node))
                    )
                ]
            case ast.If(test, body, otherwise):
                lines = [f"if ({self.number(test).code}) {{", *self.block(body)]
                return lines + (["} else {", *self.block(otherwise)] if otherwise else []) + ["}"]
            case ast.For(ast.Name() as target, ast.Call(ast.Name("range"), bounds, []) as span, body, []) if (
                0 < len(bounds) < 4
            ):
                return self.loop(target, span, body)
        self.refuse(node, "this statement is not in the kernel language")

    def hold(self, value: Expression) -> tuple[str, Expression]:
        self.temporaries += 1
        name = f"held{self.temporaries}"
        return f"{value.type} {name} = {value.code};", Expression(name, value.type)

    def loop(self, target: ast.Name, span: ast.Call, body: list[ast.stmt]) -> list[str]:
        bounds = [self.converted(bound, "int") for bound in span.args]
        start, stop, step = ("0", *bounds, "1") if len(bounds) == 1 else (*bounds, "1")[:3]
        (first, counter), (second, end), (third, stride) = (
            self.hold(Expression(c, "int")) for c in (start, stop, step)
        )
        opening = [first, second, third, self.loop_head(span, counter.code, end.code, stride.code) + " {"]
        return [*opening, "    " + self.assign(target, counter), *self.block(body), "}"]

    def loop_head(self, span: ast.Call, counter: str, end: str, stride: str) -> str:
        more = f"{stride} > 0 ? {counter} < {end} : {stride} < 0 && {counter} > {end}"
        return f"for (; {more}; {counter} += {stride})"

    def assign(self, target: ast.expr, value: Expression) -> str:
        if not isinstance(target, ast.Name):
            self.refuse(target, "only names can be assigned to")
        kind = self.types.setdefault(target.id, value.type)
        if kind != value.type and kind != "float":
            self.refuse(
                target, f"a variable that starts as {kind} cannot take a {value.type} (start it as 0.0)"
            )
        return f"{identifier(target.id)} = {value.as_float if kind == 'float' else value.code};"

    def converted(self, node: ast.expr, kind: str) -> str:
        value = self.expression(node) if kind == "Array" else self.number(node)
        if kind == "float":
            return value.as_float
        if kind not in (value.type, "any"):
            self.refuse(node, f"{kind} is needed here, not {value.type}")
        return value.code

    def number(self, node: ast.expr) -> Expression:
        value = self.expression(node)
        if value.type == "Array":
            self.refuse(node, "a number is needed here, not a whole array")
        return value

    def common_type(self, *nodes: ast.expr) -> tuple[list[str], str]:
        return _in_common_type(*map(self.number, nodes))

    def literal(self, node: ast.expr, number: float) -> Expression:
        if isinstance(number, int):
            return Expression(f"({int(number)})", "int", number)
        return Expression(_float_literal(number), "float", number)

    def element(self, node: ast.expr, array: str, indices: list[str]) -> str:
        terms = [f"{index} * {array}.stride[{axis}]" for axis, index in enumerate(indices)]
        return f"array_element({array}.values, {array}.type, {' + '.join(terms) or 0})"

    def expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int() | float() as number):
                return self.literal(node, number)
            case ast.Name(name) if name in self.types:
                return Expression(identifier(name), self.types[name])
            case ast.Name() | ast.Attribute() if isinstance(number := self.outside(node), int | float):
                return self.literal(node, number)
            case ast.Subscript(ast.Attribute(array, "shape"), ast.Constant(int() as axis)):
                name = self.used(node, array, range(axis + 1, MAX_ARRAY_RANK + 1))
                return Expression(f"{name}.size[{axis}]", "int")
            case ast.Subscript(ast.Name() as array, index):
                indices = index.elts if isinstance(index, ast.Tuple) else [index]
                name = self.used(node, array, range(len(indices), len(indices) + 1))
                return Expression(
                    self.element(node, name, [self.converted(at, "int") for at in indices]), "float"
                )
            case ast.UnaryOp(ast.USub(), operand):
                value = self.number(operand)
                return (
                    self.negated(node, value) if value.literal is None else self.literal(node, -value.literal)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return Expression(f"({self.number(operand).code} == 0)", "int")
            case ast.BinOp(left, _, right):
                return self.arithmetic(node, self.number(left), self.number(right))
            case ast.BoolOp(operator, operands):
                codes = [self.converted(operand, "int") for operand in operands]
                return Expression("(" + f" {_OPERATORS[type(operator)]} ".join(codes) + ")", "int")
            case ast.Compare(first, operators, others) if all(
                type(item) in _COMPARISONS for item in operators
            ):
                codes, _ = self.common_type(first, *others)
                pairs = [
                    f"{a} {_COMPARISONS[type(item)]} {b}" for a, item, b in zip(codes, operators, codes[1:])
                ]
                return Expression(f"({' && '.join(pairs)})", "int")
            case ast.IfExp(test, then, otherwise):
                codes, kind = self.common_type(then, otherwise)
                return Expression(f"({self.number(test).code} != 0 ? {codes[0]} : {codes[1]})", kind)
            case ast.Call(function, arguments, []):
                return self.call(node, self.outside(function), arguments)
        self.refuse(node, "this expression is not in the kernel language")

    def negated(self, node: ast.expr, value: Expression) -> Expression:
        return Expression(f"(-{value.code})", value.type)

    def arithmetic(self, node: ast.BinOp, first: Expression, second: Expression) -> Expression:
        (left, right), kind = _in_common_type(first, second)
        match node.op:
            case ast.Add() | ast.Sub() | ast.Mult():
                return Expression(f"({left} {_OPERATORS[type(node.op)]} {right})", kind)
            case ast.Div():
                return Expression(f"((float){left} / (float){right})", "float")
            case ast.Pow():
                return Expression(f"powf((float){left}, (float){right})", "float")
            case ast.FloorDiv() if kind == "int":
                return Expression(f"floor_divide({left}, {right})", kind)
            case ast.Mod() if kind == "int":
                return Expression(f"floor_remainder({left}, {right})", kind)
        self.refuse(node, f"this operator is not in the kernel language for {kind}")

    def outside(self, node: ast.expr) -> Any:
        """What a name that is not local, or an attribute of one, stands for."""
        match node:
            case ast.Name(name) if name in self.function.__code__.co_varnames:
                self.refuse(node, "this variable is no number yet: give it a value further up")
            case ast.Name(name) if name in self.outer:
                return self.outer[name]
            case ast.Attribute(owner, name):
                return getattr(self.outside(owner), name, None)
        self.refuse(node, "this name is not defined")

    def helper(self, function: Callable[..., Any]) -> Translation:
        return Printer(function, self.callers).translate()

    def call(self, node: ast.Call, function: Any, arguments: list[ast.expr]) -> Expression:
        if function in (min, max, abs) and len(arguments) == (1 if function is abs else 2):
            codes, kind = self.common_type(*arguments)
            return Expression(f"{kind}_{function.__name__}({', '.join(codes)})", kind)
        uses: tuple[Use, ...] = ()
        if function in _BUILT_INS:
            pattern, parameters, result = _BUILT_INS[function]
        elif inspect.isfunction(function) and function not in self.callers:
            name, parameters, result, definitions, uses, _ = self.helper(function)
            self.helpers |= dict.fromkeys(definitions)
            places = [passed for _, passed in self.passed_on] + ["{}"] * len(parameters)
            pattern = f"{name}({', '.join(places)})"
        else:
            self.refuse(node, "this call is not in the kernel language")
        if len(arguments) != len(parameters):
            self.refuse(node, f"this call needs {len(parameters)} arguments")
        code = pattern.format(*map(self.converted, arguments, parameters))
        self.uses += [use._replace(parameter=self.position(arguments[use.parameter])) for use in uses]
        return Expression(code, result)
