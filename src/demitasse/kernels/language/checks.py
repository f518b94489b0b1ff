"""Printing a user's kernel, which must give Python's answer or name the place where it cannot."""

import ast
import math
from collections.abc import Callable
from typing import Any

from demitasse.devices.kernel import read_source
from demitasse.kernels.language.printer import Expression, Printer, Translation, identifier
from demitasse.ops.custom import INTEGERS

_CHECKS = read_source("demitasse.kernels.language", "checks.h")
_OVERFLOW = "an integer does not fit in 32 bits"
_BY_ZERO = "division by zero"
_WHOLE_OPERATIONS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply"}
_ROUNDINGS = {int: "", math.floor: "floorf", math.ceil: "ceilf"}


class _CheckingPrinter(Printer):
    passed_on = (("int *", "fault"),)

    def __init__(
        self, function: Callable[..., Any], callers: tuple[Callable[..., Any], ...], sites: dict[str, int]
    ) -> None:
        """`sites` numbers the messages from 1, for the kernel and all its helpers."""
        super().__init__(function, callers)
        self.sites = sites
        self.locals = function.__code__.co_varnames[function.__code__.co_argcount :]

    def helper(self, function: Callable[..., Any]) -> Translation:
        return _CheckingPrinter(function, self.callers, self.sites).translate()

    def site(self, node: ast.expr, reason: str) -> str:
        message = f"{self.place(node)}: {reason}: {ast.unparse(node)}"
        return str(self.sites.setdefault(message, len(self.sites) + 1))

    def checked(self, operation: str, node: ast.expr, reason: str, *operands: str) -> str:
        return f"checked_{operation}(fault, {self.site(node, reason)}, {', '.join(operands)})"

    def required(self, node: ast.expr, reason: str, condition: str) -> str:
        return f"require(fault, {self.site(node, reason)}, {condition})"

    def declaration(self, name: str) -> str:
        return f"{super().declaration(name)} int has_{identifier(name)} = 0;"

    def assign(self, target: ast.expr, value: Expression) -> str:
        name = ast.unparse(target)
        return super().assign(target, value) + f" has_{identifier(name)} = 1;" * (name in self.locals)

    def loop_head(self, span: ast.Call, counter: str, end: str, stride: str) -> str:
        start = self.required(span, "the step is zero", f"{stride} != 0")
        more = f"!*fault && ({stride} > 0 ? {counter} < {end} : {counter} > {end})"
        step = f"{counter} = advance({counter}, {end}, {stride})" if len(span.args) == 3 else f"{counter}++"
        return f"for ({start}; {more}; {step})"

    def literal(self, node: ast.expr, number: float) -> Expression:
        """An integer that is too large can still be used as a float."""
        value = super().literal(node, number)
        if value.type == "int" and int(number) not in INTEGERS:
            return value._replace(code=self.required(node, _OVERFLOW, "0"))
        return value._replace(code="LOWEST_INT") if value.type == "int" and number == INTEGERS[0] else value

    def element(self, node: ast.expr, array: str, indices: list[str]) -> str:
        terms = [
            self.checked(
                "index", node, f"the index of axis {axis} is out of range", at, f"{array}.size[{axis}]"
            )
            + f" * {array}.stride[{axis}]"
            for axis, at in enumerate(indices)
        ]
        return f"checked_read(fault, {array}.values, {array}.type, {' + '.join(terms) or 0})"

    def negated(self, node: ast.expr, value: Expression) -> Expression:
        if value.type == "float":
            return super().negated(node, value)
        return Expression(self.checked("negate", node, _OVERFLOW, value.code), "int")

    def expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name) if name in self.locals and name in self.types:
                has_value = self.required(node, "this variable has no value yet", f"has_{identifier(name)}")
                return Expression(f"({has_value} ? {identifier(name)} : 0)", self.types[name])
            case ast.BoolOp(operator, operands):  # the result is one of the operands
                *others, code = (self.converted(operand, "int") for operand in operands)
                for other in reversed(others):
                    then, otherwise = (other, code) if isinstance(operator, ast.Or) else (code, "0")
                    code = f"({other} ? {then} : {otherwise})"
                return Expression(code, "int")
        return super().expression(node)

    def arithmetic(self, node: ast.BinOp, first: Expression, second: Expression) -> Expression:
        whole = first.type == second.type == "int"
        codes, floats = (first.code, second.code), (first.as_float, second.as_float)
        match node.op:
            case ast.Add() | ast.Sub() | ast.Mult() if whole:
                return Expression(
                    self.checked(_WHOLE_OPERATIONS[type(node.op)], node, _OVERFLOW, *codes), "int"
                )
            case ast.FloorDiv() if whole:
                overflow = self.site(node, _OVERFLOW)
                return Expression(self.checked("floor_divide", node, _BY_ZERO, overflow, *codes), "int")
            case ast.Mod() if whole:
                return Expression(self.checked("remainder", node, _BY_ZERO, *codes), "int")
            case ast.Div():
                return Expression(self.checked("divide", node, _BY_ZERO, *floats), "float")
            case ast.Pow():
                operation, operands = ("whole_power", codes) if whole else ("power", floats)
                return Expression(
                    self.checked(operation, node, "this power has no real value", *operands), "float"
                )
        return super().arithmetic(node, first, second)

    def call(self, node: ast.Call, function: Any, arguments: list[ast.expr]) -> Expression:
        if len(arguments) != 1 or function not in (*_ROUNDINGS, abs, math.log, math.log1p, math.sqrt):
            return super().call(node, function, arguments)
        value = self.number(arguments[0])
        if function in _ROUNDINGS:
            if value.type == "int":
                return value
            rounded = f"{_ROUNDINGS[function]}({value.code})"
            return Expression(
                self.checked("int", node, "the number is NaN or too large for 32 bits", rounded), "int"
            )
        if function is abs:
            if value.type == "float":
                return Expression(f"float_abs({value.code})", "float")
            return Expression(self.checked("abs", node, _OVERFLOW, value.code), "int")
        reason = "the argument is outside the function's domain"
        return Expression(self.checked(function.__name__, node, reason, value.as_float), "float")


def translate_checked(function: Callable[..., Any]) -> Translation:
    """Where Python would raise, the result is a NaN from which `fault_in` reads the message's number."""
    sites: dict[str, int] = {}
    inner = _CheckingPrinter(function, (), sites).translate()
    names = [f"given{index}" for index in range(len(inner.parameters))]
    entry = (
        f"FUNCTION float run_checked({', '.join(map(' '.join, zip(inner.parameters, names)))}) {{\n"
        "    int fault = 0;\n"
        f"    float result = {inner.name}({', '.join(['&fault', *names])});\n"
        "    return with_fault(result, fault);\n"
        "}\n"
    )
    definitions = (_CHECKS, *inner.definitions, entry)
    return inner._replace(name="run_checked", result="float", definitions=definitions, faults=tuple(sites))
