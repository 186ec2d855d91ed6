"""On Python values, converted code does exactly what the original does."""

import textwrap

import pytest

from autograph.programs import define
from tracefn.autograph import convert

PRELUDE = """\
import asyncio, contextlib, functools
log = []
counter = 0
class Loud:
    def __init__(self, value): self.value = value
    def __bool__(self): log.append(('bool', self.value)); return bool(self.value)
    def __lt__(self, other): log.append('lt'); return Loud(self.value < other.value)
    def __repr__(self): return f'Loud({self.value})'
    def __enter__(self): log.append('enter'); return self.value
    def __exit__(self, kind, *_): log.append(kind); return kind is KeyError
def note(value):
    log.append(value)
    return value
def f(n):
"""

BODIES = {
    "match": """
        for item in ([n, 2, 3], {'k': n, 'j': 1}, n, 'text'):
            match item:
                case [0, *rest] if rest: continue
                case {'k': 1, **rest}: break
                case int(value) if value > 1: return value, rest if n == 9 else None
                case other: note(other)
        return rest
    """,
    "walrus": """
        items = [3, 2, n, 0]
        while items and (last := items.pop(0)) > 0:
            note(last)
        ys = [z for x in range(3) if x and (z := x * n)]
        g = lambda v: v and (w := v + 1) and w
        return last, ys, g(n), (n and (k := 4)), k
    """,
    "try": """
        for i in range(3):
            try:
                if i == n: continue
                if i > n: raise KeyError(i)
            except KeyError as error:
                if n: raise
                note(repr(error))
            else:
                if i: break
            finally:
                note(('finally', i))
        return i
    """,
    "jump out of finally": """
        for i in range(3):
            try:
                raise KeyError(i)
            finally:
                if i < n: continue
                if i == 1: return 'swallowed'
    """,
    "exception groups": """
        try:
            if n: raise ExceptionGroup('g', [KeyError(n), OSError()][:n])
        except* KeyError:
            if n: note('key')
        return n
    """,
    "with": """
        with Loud(n) as value, Loud(0):
            if value == 1: return 'early'
            if value == 2: raise KeyError
            note('end')
        return 'late'
    """,
    "generators": """
        def inner():
            for i in range(5):
                if i == n: continue
                if i > 3: return 'done'
                sent = (yield i) if i else None
                if sent: note(sent)
        def outer():
            note((yield from inner()))
        return list(outer()), sum(x for x in range(4) if x > n or not x)
    """,
    "coroutines": """
        async def numbers():
            for i in range(3): yield i
        async def main():
            async for i in numbers():
                if i == n: break
                note(i and await asyncio.sleep(0, i))
            return [i async for i in numbers() if i != n]
        return asyncio.run(main())
    """,
    "comprehensions": """
        if n: x = 'outer'
        grid = {x: [y if y < x else -y for y in range(3)] for x in range(n)}
        late = [lambda: x for x in range(2)]
        return grid, [g() for g in late], x
    """,
    "nonlocal and global": """
        total = 0
        def add():
            nonlocal total
            if n:
                global counter
                counter += 1
                total += n
        for _ in range(2): add()
        return total, counter
    """,
    "del": """
        x = y = [1, 2]
        if n == 1: del x, y[0]
        if n == 2:
            del x
            del x
        try: return x
        except UnboundLocalError: return 'unbound', y
    """,
    "unbound augmented assignment": """
        if n: x = 1
        x += 1
        return x
    """,
    "super and private names": """
        class Base:
            def get(self): return 1
        class Child(Base):
            __scale = 2 if n else 3
            for __i in range(2): __scale += __i
            def get(self):
                __total = 0
                for _ in range(n):
                    if self.__scale: __total += super().get() * self.__scale
                return n and super().get() + __total
        return Child().get(), Child.__qualname__
    """,
    "decorators and definitions": """
        def twice(g):
            @functools.wraps(g)
            def wrapper(*args): return g(g(*args))
            return wrapper
        if n >= 0:
            import os.path, math as m
            @twice
            def g(x: int = note(1)) -> int:
                'Doc.'
                return x + 1
            class C: pass
            y: note('never') = 2
            z: int
        return g(n), g.__doc__, g.__qualname__, C.__qualname__, m.floor(y), os.sep
    """,
    "order and count of evaluation": """
        a = Loud(n) and Loud(2) and Loud(3), Loud(n) or Loud(3)
        b = note(Loud(0)) < note(Loud(n)) < note(Loud(2))
        if Loud(n) and not Loud(0) or Loud(5): note('yes')
        return repr((a, b, not Loud(n), note(1) if Loud(n) else note(2)))
    """,
    "loops": """
        items = [1, 2]
        for items[0], *rest in [(5, 6)]: note(rest)
        for item in items:
            if len(items) < 4: items.append(item + n)
            while item < 7:
                item += 2
                if item == 7: break
            else:
                if n == 2: break
                continue
            note(item)
        else:
            note('else')
        return items
    """,
    "builtins and their keywords": """
        for i, pair in enumerate(zip(*['ab', 'cde'[:n + 1]], strict=True), start=n): note((i, pair))
        for i in reversed(range(1, 9, n + 1)): note(i)
        for range_ in [lambda k: 'xy']:
            zip_ = enumerate(iterable=range_(1))
        return list(zip_), list(map(lambda v: v or 9, [0, n])), f'{n!r:>{n + 2}} {n=}'
    """,
    "a shadowed builtin": """
        def range(k): return 'ab' * k
        for letter in range(n): note(letter)
    """,
    "locals": """
        early = sorted(locals())
        squares = [k * k for k in range(2)]
        if n: m = n
        if n == 2: return dict(locals())
        return '{n} {squares}'.format(**locals()), sorted(locals()), locals()['m']
    """,
    "assert": """
        assert n != 1, note('message')
        assert n != 2
        return n
    """,
    "StopIteration": """
        numbers = iter(range(n))
        for _ in range(2): note(next(numbers))
    """,
    "constructors": """
        class Odd:
            def __new__(cls, v): return v if v == 1 else super().__new__(cls)
            def __init__(self, v):
                if v: return v
        return type(Odd(n)).__name__
    """,
    "deep recursion": """
        def depth(k):
            if k == 0: return 0
            return depth(k - 1) + 1
        return depth(200 * n)
    """,
}


def behaviour(source, wrap, n):
    f = define(source)
    try:
        result = wrap(f)(n)
    except Exception as error:
        result = type(error), str(error)
    return result, repr(f.__globals__["log"])


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.filterwarnings("ignore:.* in a 'finally' block:SyntaxWarning")
def test_results_errors_and_effects_are_pythons(name):
    source = PRELUDE + textwrap.indent(textwrap.dedent(BODIES[name]), "    ")
    assert convert(f := define(source)) is not f
    for n in range(3):
        assert behaviour(source, convert, n) == behaviour(source, lambda fn: fn, n)


def test_a_function_that_reads_its_own_frame_sees_only_its_variables():
    def f(n):
        if n:
            m = n  # noqa: F841
        return vars(), eval("n")

    assert convert(f)(1) == ({"n": 1, "m": 1}, 1)
