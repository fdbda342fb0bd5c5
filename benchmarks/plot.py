"""Draws CPU for each answer as an SVG: a row of dots for each workload, on a logarithmic axis."""

import math

COLOURS = {"Toolway": "#2563eb", "LiteLLM": "#dc2626", "TensorZero": "#d97706", "nginx": "#6b7280"}
_LEFT, _RIGHT, _TOP, _ROW = 130, 780, 56, 46
_LOWEST, _HIGHEST = 0.01, 300


def _x(milliseconds):
    return _LEFT + (_RIGHT - _LEFT) * math.log(milliseconds / _LOWEST) / math.log(_HIGHEST / _LOWEST)


def _text(x, y, words, anchor="middle", colour="#111827"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _dot(x, y, colour):
    return f'<circle cx="{x:.0f}" cy="{y}" r="6" fill="{colour}" fill-opacity="0.85"/>'


def plot(table):
    bottom = _TOP + _ROW * len(table)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(_text(16, 26, "CPU for one answer (less is better)", "start"))
    for place, (name, colour) in enumerate(COLOURS.items()):
        parts += [_dot(380 + 105 * place, 22, colour), _text(392 + 105 * place, 26, name, "start")]
    for tick in (0.01, 0.1, 1, 10, 100):
        parts.append(f'<path d="M{_x(tick):.0f} {_TOP - 10}V{bottom}" stroke="#e5e7eb"/>')
        parts.append(_text(_x(tick), bottom + 18, f"{tick} ms", colour="#6b7280"))
    for place, (workload, row) in enumerate(table.items()):
        y = _TOP + _ROW * place + _ROW // 2
        parts += [f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#f3f4f6"/>', _text(_LEFT - 16, y + 4, workload, "end")]
        for name, colour in COLOURS.items():
            if name in row:
                figure = f"{row[name]:.2g}" if row[name] < 10 else f"{row[name]:.0f}"
                label = _text(_x(row[name]), y - 10 if name == "Toolway" else y + 19, figure, colour=colour)
                parts += [_dot(_x(row[name]), y, colour), label]
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {bottom + 30}" {font}>'
    return "\n".join([head, *parts, "</svg>\n"])
