"""Hears one turn of the model as it streams in, and passes on what the client may see."""

from gateway.loop.calls import RoundCalls
from gateway.loop.scene import Scene
from gateway.protocol.events import CallGrew, CallOpened, Delta, Event
from gateway.protocol.turns import Call, Turn


class TurnListener:
    def __init__(self, scene: Scene, calls: RoundCalls) -> None:
        self.shown = False
        self.target = ""  # the last that accepted the request
        self.characters = 0  # heard so far, for a round that ends with no usage
        self._scene = scene
        self._calls = calls
        self._streamed = False
        self._relayed: dict[int, str] = {}  # the id that the client knows, by position

    def accepted(self, target: str) -> None:
        self.target, self.characters, self._streamed = target, 0, False
        self._calls.discard()
        self._scene.outlet.expect_silence()

    async def hear(self, events: list[Event]) -> None:
        answer, shown = self._scene.answer, False
        if not self._streamed:
            self._streamed = True
            answer.begin_turn()
        for event in events:
            if type(event) is Delta:
                self.characters += len(event.text) or 4
                shown = answer.show_delta(event) or shown
            elif isinstance(event, CallGrew):
                self.characters += len(event.arguments)
                if call_id := self._relayed.get(event.position):
                    shown = answer.show_arguments(call_id, event.arguments) or shown
            elif isinstance(event, CallOpened):
                shown = self._open(event.position, event.call) or shown
            elif not isinstance(event, Delta):
                shown = self._calls.start_early(event.position, event.call) or shown
        if shown and not self.shown:
            self.shown = True
            report = self._scene.report
            report.first_token = report.first_token or report.elapsed()
        await self._scene.outlet.flush()

    def catch_up(self, turn: Turn) -> None:
        """Show a turn that came whole, from a plain reply or from the journal, or the rest of one that streamed."""
        for position, call in enumerate(turn.calls):
            if turn.finish == "tool_calls" and not (call.custom or call.arguments.strip()):
                call.arguments = "{}"  # which is what the model means, and what a client can parse
                if call_id := self._relayed.get(position):
                    self._scene.answer.show_arguments(call_id, call.arguments)
        if self._streamed:
            return
        self._scene.answer.begin_turn()
        self._scene.answer.show_turn(turn)
        for position, call in enumerate(turn.calls):
            self._open(position, call)

    def _open(self, position: int, call: Call) -> bool:
        scene, calls = self._scene, self._calls
        if calls.is_last:
            return False
        if calls.is_clients(call):
            if scene.request.v1 and self._relayed:  # that form has room for one call
                return False
            self._relayed[position] = call.id
        elif scene.relays and not scene.request.v1:
            self._relayed[position] = calls.id_of(position)
            call = Call(call.id, call.name, call.arguments, call.custom)  # its extras are for the upstream alone
        else:
            return False
        return scene.answer.show_call(self._relayed[position], call)
