"""Teach Numba to call helpers.

Its own way optimises each helper and makes machine code of it, together with all that it calls, and then does
so again for each caller. Here a helper stays unoptimised until its kernel is, which halves the first use.
"""

from functools import cache
from typing import Any

from numba import types
from numba.core import codegen, compiler, cpu_options, typing
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unoptimised(codegen.CPUCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register(function: Any) -> None:
    """A helper is compiled once for each list of argument types, with every integer as int64."""

    @cache
    def compiled(*arguments: Any) -> Any:
        options, target = function.kernel_options, cpu_target.target_context
        flags: Any = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.forceinline = options["_nrt"], options["forceinline"]
        flags.fastmath, flags.error_model = (
            cpu_options.FastMathOptions(options["fastmath"]),
            options["error_model"],
        )
        library = _Unoptimised(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library
        )

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            widened = [types.int64 if isinstance(x, types.Integer) else types.unliteral(x) for x in arguments]
            return None if keywords else typing.signature(compiled(*widened).signature.return_type, *widened)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(*signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, result.signature, arguments)
