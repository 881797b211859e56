"""Calls that an attacker's data must not reach."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ferrum.services.review.java.flow import containers
from ferrum.services.review.java.flow import threats as t
from ferrum.services.review.java.flow.library import defaults
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.reporting import report_flow
from ferrum.services.review.java.flow.values import Value

RECEIVER = -1


class Sink(NamedTuple):
    threat: str
    types: str
    names: str
    positions: tuple[int, ...] = (0,)


_JDBC = r"(?i:\w*Jdbc\w*)"
_SINKS = (
    Sink(t.SQL, ".*", "execute(Query|Update|LargeUpdate)|prepare(Statement|Call)|nativeSQL"),
    Sink(t.SQL, ".*", r"create(Native|SQL|Selection|Mutation)?Query|queryFor\w+|(raw|exec)SQL"),
    Sink(t.SQL, "Statement|Stmt", "execute|addBatch"),
    Sink(t.SQL, _JDBC, "query|update|batchUpdate|execute|sql"),
    Sink(t.SQL, "Handle|DSLContext|DatabaseClient", "execute|select|fetch|query|sql|createUpdate"),
    Sink(t.SQL, "QueryRunner", "query|update|insert|batch"),
    Sink(t.SQL, "Restrictions|JpaSort", "sqlRestriction|unsafe"),
    Sink(t.PATH, "File(Input|Output)Stream|File(Reader|Writer)|RandomAccessFile|ZipFile", "new"),
    Sink(t.PATH, "(FileSystem|Path|ClassPath|Url)Resource|JarFile", "new"),
    Sink(t.PATH, "Files", r"(?!copy|move|createTemp|getFileExt|getNameWithout)\w+"),
    Sink(t.PATH, "FileChannel", "open"),
    Sink(t.PATH, ".*", "getResource(AsStream)?|getRequestDispatcher|getRealPath"),
    Sink(t.PATH, "Part", "write"),
    Sink(t.PATH, "File", r"exists|delete\w*|list\w*|create\w+|mkdirs?|renameTo", (RECEIVER,)),
    Sink(t.LDAP, r"\w*(Dir|Ldap)Context|Ctx", "search", (0, 1)),
    Sink(t.LDAP, "Ldap(Template|Operations)", r"search\w*|authenticate|list\w*", (0, 1)),
    Sink(t.LDAP, r"\w*(Dir|Ldap)Context|LdapTemplate", r"getAttributes|modifyAttributes|lookup"),
    Sink(t.LDAP, "LdapQueryBuilder|LdapQuery", "filter"),
    Sink(t.LDAP, r"LDAPConnection\w*|SearchRequest", r"search\w*|new", (0, 2)),
    Sink(t.LDAP, "HardcodedFilter", "new"),
    Sink(t.XPATH, "XPath|Xpath", "evaluate|compile|evaluateExpression"),
    Sink(t.XPATH, "XPathAPI", r"eval|select\w+", (1,)),
    Sink(t.XPATH, "(?!XPathAPI).*", "select(Nodes|SingleNode)|createXPath"),
    Sink(t.XPATH, "JXPathContext", r"get(Value|Pointer)|iterate\w*"),
    Sink(t.XPATH, "XPathFactory", "compile"),
    Sink(t.SSRF, "URL", "open(Connection|Stream)|getContent", (RECEIVER,)),
    Sink(
        t.SSRF, r"HttpRequest\w*|Builder|(Web|Rest)Client\w*", "newBuilder|uri|url|baseUrl|create"
    ),
    Sink(t.SSRF, "Rest(Template|Operations)", r"(get|post|patch|head)For\w+|exchange|execute|put"),
    Sink(t.SSRF, "Http(Get|Post|Put|Delete|Patch|Head)|(Get|Post)Method|Socket|UrlResource", "new"),
    Sink(t.SSRF, "Jsoup|Unirest|Request|RequestEntity", "connect|[Gg]et|[Pp]ost"),
    Sink(t.SSRF, r"Client\w*", "target"),
    Sink(t.REDIRECT, ".*", "sendRedirect|seeOther|temporaryRedirect|setLocation"),
    Sink(t.REDIRECT, "RedirectView", "new|setUrl"),
    Sink(t.REDIRECT, "Response(Entity|Builder)?", "location"),
    Sink(t.CODE, r"ScriptEngine|Engine\w*|GroovyShell|Eval|MVEL|ELProcessor", "eval|evaluate|me"),
    Sink(
        t.CODE, ".*", "parseExpression|createValueExpression|buildConstraintViolationWithTemplate"
    ),
    Sink(t.JNDI, "(Initial)?Context|JndiTemplate", "lookup|doLookup"),
    Sink(t.REFLECTION, "Class|ClassLoader", "forName|loadClass"),
)
_WHAT = {
    t.SQL: "the text of a query",
    t.COMMAND: "a command",
    t.PATH: "a file's path",
    t.LDAP: "an LDAP filter or name",
    t.XPATH: "an XPath expression",
    t.SSRF: "the address that the server calls",
    t.REDIRECT: "the address that the browser is sent to",
    t.CODE: "an expression that is evaluated",
    t.JNDI: "a JNDI name",
    t.REFLECTION: "the name of a class that is loaded",
}
_SHELL = re.compile(r"(?i)(.*[/\\])?((ba|z|da|k|c)?sh|cmd|powershell|pwsh|python3?|perl)(\.exe)?")
_ONLY_NAME_THEM = (
    r"new|get|of|resolve\w*|relativize|startsWith|endsWith|equals|compareTo|toString|valueOf"
    r"|add\w*|put\w*|contains\w*|append|format|print\w*|trace|debug|info|warn\w*|error|log|is\w+"
    r"|require\w+|assert\w+|check\w+|valid\w+|ofNullable"
)


def result(call: Call) -> Value | None:
    """What a sink gives back is the database's or the file's, and not the attacker's."""
    machine, reached = call.machine, list(_reached(call))
    for threat, value in reached:
        message = f"Data from the request becomes {_WHAT[threat]} in {call.label}."
        report_flow(machine, threat, value, call.node, message)
    if not reached or all(value.type == "File" for _, value in reached):
        return None
    return call.receiver if call.name == "new" else Value(defaults.type_of_result(call))


@lru_cache(maxsize=8192)
def _sinks(type: str, name: str) -> list[Sink]:
    return [sink for sink in _sinks_named(name) if re.fullmatch(sink.types, type)]


@lru_cache(maxsize=8192)
def _sinks_named(name: str) -> list[Sink]:
    return [sink for sink in _SINKS if re.fullmatch(sink.names, name)]


def _reached(call: Call) -> Iterator[tuple[str, Value]]:
    for sink in _sinks(call.receiver.type, call.name):
        for position in sink.positions:
            yield sink.threat, call.receiver if position == RECEIVER else call.arg(position)
    if call.is_("Runtime", "exec"):
        yield from ((t.COMMAND, one) for one in (*_executed(call, call.args[:1]), call.arg(1)))
    elif call.is_("ProcessBuilder|ProcessExecutor", "new|command") and call.args:
        yield from ((t.COMMAND, one) for one in _executed(call, call.args) or [Value()])
    elif call.is_("CommandLine", "parse"):
        yield t.COMMAND, call.arg(0)
    elif call.name == "execute" and call.arg(0).type == "CommandLine":
        yield from ((t.COMMAND, one) for one in _executed(call, call.args[:1]))
    elif call.is_("PrintWriter|PrintStream", "new") and call.arg(0).type == "String":
        yield t.PATH, call.arg(0)
    elif call.named("(set|add)?[Hh]eader") and (call.arg(0).lead or "").lower() == "location":
        yield t.REDIRECT, call.arg(1)
    elif not call.named(_ONLY_NAME_THEM) or call.is_("Scanner|PrintWriter|PrintStream", "new"):
        # Whatever takes a file or a URL, and does more than name it, opens it.
        yield from ((t.PATH, one) for one in call.args if one.type in ("File", "Path"))
        yield from ((t.SSRF, one) for one in call.args if one.type == "URL")


def _executed(call: Call, command: Sequence[Value]) -> list[Value]:
    """The words that choose what runs. A program's own arguments don't, unless it is a shell."""
    machine, words = call.machine, list(command)
    if len(words) == 1 and words[0].refs and words[0].type != "String":
        listed = containers.in_order(machine, words[0])
        known = (machine.state.load(words[0], position) for position in range(3))
        words = listed or [*filter(None, known), words[0]]
    if len(words) < 2 or words[0].taints or not any(map(_SHELL.fullmatch, words[0].texts)):
        return words[:1]
    for position, word in enumerate(words):
        if any(re.fullmatch("-[a-z]?c", flag) for flag in word.texts):
            return words[position + 1 : position + 2]
        if any(re.fullmatch("(?i)/[ck]|-command|-e", flag) for flag in word.texts):
            return words[position + 1 :]
    return words[1:2]
