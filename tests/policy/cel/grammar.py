"""Random expressions of a given type. In a form, `$name` stands for an expression of that type."""

import re
from itertools import count


def _split(text):
    return [form.strip() for form in re.split(r"\n| ; ", text.strip())]


# The forms without operands. Many are at the edge of a range, and some fail.
LEAVES = {
    "bool": "true ; false ; params.yes ; order.first.gift ; params.missing ; (1 / 0 == 1)",
    "int": """
        0 ; 1 ; 2 ; 3 ; (-1) ; (-7) ; 64 ; i ; i ; params.n ; params.deep.n ; order.first.cents
        order.spare.cents ; order.status ; shop.Status.PAID ; 3037000500 ; 9223372036854775807
        (-9223372036854775808)
        """,
    "small": "0 ; 1 ; 2 ; 3 ; 5 ; (-1) ; params.n",
    "uint": "0u ; 1u ; 7u ; order.weight ; 4294967296u ; 18446744073709551615u",
    "double": """
        0.0 ; (-0.0) ; 0.1 ; 1.0 ; (-2.5) ; 0.5 ; 1e-7 ; 123456.789 ; 1e308 ; 9223372036854775808.0
        order.rate ; params.real ; (0.0 / 0.0) ; (1.0 / 0.0)
        """,
    "string": r"""
        '' ; 'a' ; 'b' ; 'a,b,,a' ; ' Ab\t' ; 'é' ; 'e\u0301' ; 'İß' ; '订单a' ; '😀a😀' ; '\uffff'
        '\u2003x\u0085' ; '"\\\n' ; '12' ; '-3' ; '1.5' ; 'true' ; s ; s ; params.text ; order.id
        """,
    "bytes": r"b'' ; b'a' ; b'ab' ; b'\xc3\xa9' ; b'\xff'",
    "pattern": r"'a' ; '^a.*a$' ; '^.$' ; '(?i)AB' ; r'\d+' ; r'\pL{2}' ; r'\ba' ; '' ; 'a|😀'",
    "zone": "'UTC' ; 'America/New_York' ; 'Asia/Kathmandu' ; '-03:30' ; '+14:00' ; 'Nowhere'",
    "timestamp": """
        order.placed ; timestamp(0) ; timestamp('2024-02-29T23:59:59.999999999Z')
        timestamp('2023-11-05T01:30:00-05:00') ; timestamp('1969-12-31T23:59:59.5Z')
        timestamp('0001-01-01T00:00:00Z') ; timestamp('9999-12-31T23:59:59Z')
        """,
    "duration": """
        duration('0s') ; duration('1ns') ; duration('-1.5s') ; duration('1h30m') ; duration('-25h')
        duration('1.000001ms') ; duration('2000000h')
        """,
    "ints": "[1, 2, 3] ; [3, -1, 3, 0] ; [i] ; params.ints ; params.empty",
    "strings": "['b', 'a', 'é', 'a'] ; [s] ; params.texts ; params.empty",
    "stock": "{'a': 1, 'b': 0} ; order.stock ; params.deep",
    "names": "{2: 'b', 1: 'a'} ; order.names",
    "item": "order.first ; order.spare ; order.items[1] ; shop.Item{}",
    "maybe": "optional.of(1) ; params.?n ; params.?missing ; order.?spare.cents",
}

_ORDERED = ("bool", "int", "uint", "double", "string", "bytes", "timestamp", "duration")
_EQUATABLE = (*_ORDERED, "ints", "strings", "stock", "names", "item", "maybe")
_TIME_PARTS = """
    FullYear ; Month ; Date ; DayOfMonth ; DayOfWeek ; DayOfYear ; Hours ; Minutes ; Seconds
    Milliseconds
    """


def _each(form, choices):
    return "\n".join(form.replace("#", choice) for choice in choices)


BRANCHES = {
    "bool": f"""
        {_each("$bool # $bool", ["&&", "||"] * 6)}
        {_each("$# == $# ; $# != $#", _EQUATABLE)}
        {_each("$# < $# ; $# <= $# ; $# > $# ; $# >= $#", _ORDERED)}
        {_each("dyn($small) # $double ; dyn($uint) # $int", ["==", "<", ">="])}
        {_each("$ints.#(i, $bool) ; $strings.#(s, $bool)", ["all", "exists", "exists_one"])}
        {_each("$stock.#(s, $bool) ; $names.#(i, $bool)", ["all", "exists", "exists_one"])}
        {_each("$string.#($string)", ["contains", "startsWith", "endsWith"])}
        {_each("math.#($double)", ["isNaN", "isInf", "isFinite"])}
        !$bool ; $int in $ints ; $string in $strings ; $string in $stock ; $int in $names
        dyn($double) in $ints ; dyn($double) in $names ; dyn($uint) in $names ; $item in order.items
        $string.matches($pattern) ; $maybe.hasValue() ; bool($string) ; dyn($int) == null
        has($stock.a) ; has($item.gift) ; has($item.sku) ; has(order.spare) ; has(order.stock)
        has(params.nothing) ; params.nothing == null ; type($int) == int ; type($ints) == map
        """,
    "int": f"""
        {_each("$int # $int", "+-*/%" * 3)}
        {_each("size($#)", ["string", "bytes", "ints", "stock"])}
        {_each("int($#)", ["uint", "double", "string", "timestamp"])}
        {_each("$timestamp.get#() ; $timestamp.get#($zone)", _split(_TIME_PARTS))}
        {_each("$duration.get#()", ["Hours", "Minutes", "Seconds", "Milliseconds"])}
        {_each("$string.#($string) ; $string.#($string, $small)", ["indexOf", "lastIndexOf"])}
        {_each("math.#($int)", ["abs", "sign", "bitNot"])}
        {_each("math.#($int, $int)", ["least", "greatest", "bitAnd", "bitOr", "bitXor"])}
        {_each("math.#($int, $int)", ["bitShiftLeft", "bitShiftRight"])}
        -$int ; $ints[$small] ; $stock[$string] ; $stock.a ; $item.cents ; math.greatest($ints)
        $maybe.value() ; $maybe.orValue($int) ; $maybe.orValue($int)
        """,
    "uint": f"""
        {_each("$uint # $uint", "+-*/%")}
        uint($int) ; uint($double) ; uint($string) ; math.bitNot($uint) ; math.bitXor($uint, $uint)
        math.bitShiftLeft($uint, $int) ; math.bitShiftRight($uint, $int) ; math.sign($uint)
        """,
    "double": f"""
        {_each("$double # $double", "+-*/")}
        {_each("math.#($double)", ["abs", "sign", "sqrt", "ceil", "floor", "round", "trunc"])}
        -$double ; double($int) ; double($uint) ; double($string) ; math.least($double, $double)
        """,
    "string": f"""
        {_each("string($#)", [kind for kind in _ORDERED if kind != "double"])}
        {_each("$string.#()", ["lowerAscii", "upperAscii", "trim", "reverse"])}
        {_each("'%s'.format([$#])", ["bool", "int", "uint", "double", "string", "duration"])}
        '%s'.format([timestamp('2024-01-01T00:00:00Z') + $duration])
        '%s %s %s'.format([$ints, $stock, bytes($string)]) ; string($double).replace('-nan', 'nan')
        $string + $string ; $string + $string ; $string.charAt($small) ; $string.substring($small)
        ($string + 'a😀cdé.').substring($small, $small) ; $string.replace($string, $string)
        $string.replace($string, $string, $small) ; $strings.join() ; $strings.join($string)
        $strings[$small] ; $names[$int] ; $names[?$int].orValue($string) ; strings.quote($string)
        '%d%% %x %o %b'.format([$int, $int, $uint, $int]) ; '%.2f %e'.format([$double, $double])
        '%X'.format([$string]) ; $item.sku
        """,
    "bytes": "$bytes + $bytes ; bytes($string)",
    "timestamp": """
        $timestamp + $duration ; $duration + $timestamp ; $timestamp - $duration ; timestamp($int)
        timestamp(string($timestamp))
        """,
    "duration": """
        $duration + $duration ; $duration - $duration ; $timestamp - $timestamp
        duration(string($duration))
        """,
    "ints": """
        [$int, $int] ; [?$maybe, $int] ; $ints + $ints ; $ints.map(i, $int) ; $ints.filter(i, $bool)
        $ints.map(i, $bool, $int) ; $ints.sort() ; $ints.distinct() ; $ints.reverse()
        $ints.slice($small, $small) ; [$ints, $ints].flatten() ; lists.range($small)
        $ints.distinct().sortBy(i, -i) ; $names.map(i, $int).sort() ; order.items.map(x, x.cents)
        """,
    "strings": """
        [$string, $string] ; $string.split($string) ; $string.split($string, $small)
        $strings.sort() ; $strings.distinct() ; $ints.map(i, $string)
        $stock.filter(s, $bool).sort()
        """,
    "stock": "{$string: $int} ; {$string: $int, $string: $int} ; {?'a': $maybe, 'b': $int}",
    "names": "{$int: $string, $int: $string}",
    "item": """
        shop.Item{sku: $string, ?cents: $maybe} ; shop.Item{gift: $bool} ; order.items[$small]
        """,
    "maybe": """
        optional.of($int) ; optional.ofNonZeroValue($int) ; $maybe.or($maybe) ; $ints[?$small]
        $stock[?$string] ; $stock.?a ; $item.?cents ; $maybe.optMap(i, $int) ; $ints.first()
        $maybe.optFlatMap(i, $maybe) ; $ints.last() ; optional.of($stock)[$string]
        """,
}
# Forms of every type, for which `#` stands.
_GENERIC = "$bool ? $# : $# ; cel.bind(i, $int, $#) ; dyn($#)"


def expression(random, kind, depth):
    if depth == 0 or kind not in BRANCHES or random.random() < 0.15:
        return random.choice(_split(LEAVES[kind]))
    forms = _GENERIC.replace("#", kind) if random.random() < 0.15 else BRANCHES[kind]
    return filled(random, random.choice(_split(forms)), depth - 1)


def filled(random, form, depth):
    text = re.sub(r"\$(\w+)", lambda hole: expression(random, hole[1], depth), form)
    return f"({text})"


def forms(kind):
    return list(dict.fromkeys(_split(BRANCHES[kind])))


def over_params(form):
    """A form whose operands are `params[0]`, `params[1]` and so on."""
    positions = count()
    # After a leading `?`, the checker takes nothing but an optional.
    form = re.sub(r"(\?\S*: |\[\?)\$maybe", r"\1optional.of($int)", form)
    return re.sub(r"\$\w+", lambda _: f"params[{next(positions)}]", form)
