"""The one way from a program to its statements."""

from __future__ import annotations

from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.check import check_order
from latred.compiler.statements.fetching import fetching_statements
from latred.compiler.statements.kinds import Statements
from latred.compiler.statements.sharing import for_a_team
from latred.compiler.statements.staged import staged_statements


def ordered(program: SiteProgram) -> Statements:
    order = fetching_statements if program.schedule.fetches else staged_statements
    check_order(program, statements := order(program))
    return for_a_team(program, statements) if program.schedule.shared_bytes else statements
