// Plain objects as protobuf. JavaScript callers have no compiler, so every value is checked.

import { type DescField, type DescMessage, toBinary } from "@bufbuild/protobuf";
import { isFieldError, reflect, type ReflectMessage } from "@bufbuild/protobuf/reflect";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";

import { enumNames, TIMESTAMP, VALUE } from "./contract.js";
import { FerrumError } from "./errors.js";

// The server's limit for free-form data. It also ends the walk of an object that contains itself.
const MAX_NESTING = 24;

export function encode(type: DescMessage, request: unknown): Uint8Array {
  return toBinary(type, message(type, request, "request").message);
}

function message(type: DescMessage, data: unknown, path: string): ReflectMessage {
  const built = reflect(type);
  for (const [name, value] of entries(data, path)) {
    const field = type.fields.find((field) => field.localName === name);
    if (!field) {
      const known = type.fields.map((field) => field.localName).join(", ") || "none";
      throw wrong(`${path}.${name}`, `is unknown; the fields are: ${known}`);
    }
    const rival = field.oneof && built.oneofCase(field.oneof);
    if (value === null) continue;
    if (rival) throw wrong(`${path}.${name}`, `can't be set together with ${rival.localName}`);
    try {
      set(built, field, value, `${path}.${name}`);
    } catch (error) {
      throw isFieldError(error) ? wrong(`${path}.${name}`, `is wrong: ${error.message}`) : error;
    }
  }
  return built;
}

function set(built: ReflectMessage, field: DescField, value: unknown, path: string): void {
  if (field.fieldKind === "map") {
    const map = built.get(field);
    for (const [key, item] of entries(value, path)) map.set(key, single(field, item, path));
  } else if (field.fieldKind === "list") {
    if (!Array.isArray(value)) throw wrong(path, "must be an array");
    const list = built.get(field);
    value.forEach((item, index) => list.add(single(field, item, `${path}[${index}]`)));
  } else {
    built.set(field, single(field, value, path));
  }
}

function single(field: DescField, value: unknown, path: string): unknown {
  if (field.enum) {
    const names = enumNames(field.enum);
    for (const [number, name] of names) if (name === value) return number;
    throw wrong(path, `must be one of ${[...names.values()].slice(1).join(", ")}`);
  }
  switch (field.message?.typeName) {
    case undefined:
      return value;
    case TIMESTAMP:
      if (!(value instanceof Date) || isNaN(+value)) throw wrong(path, "must be a valid Date");
      return reflect(field.message!, timestampFromDate(value));
    case VALUE:
      return freeForm(field.message!, value, path, 0);
    default:
      return message(field.message!, value, path);
  }
}

function freeForm(type: DescMessage, value: unknown, path: string, depth: number): ReflectMessage {
  if (depth > MAX_NESTING) throw wrong(path, `is nested more than ${MAX_NESTING} levels deep`);
  const built = reflect(type);
  const inner = (item: unknown) => freeForm(type, item, path, depth + 1);
  if (value === null) return built;
  if (typeof value !== "object") {
    built.set(type.field[scalarKind(value, path)]!, value);
    return built;
  }
  const kind = type.field[Array.isArray(value) ? "listValue" : "mapValue"]!;
  const holder = reflect(kind.message!);
  const values = holder.fields[0]!;
  if (values.fieldKind === "list") {
    for (const item of value as unknown[]) holder.get(values).add(inner(item));
  } else if (values.fieldKind === "map") {
    for (const [key, item] of entries(value, path)) holder.get(values).set(key, inner(item));
  }
  built.set(kind, holder);
  return built;
}

function scalarKind(value: unknown, path: string): string {
  if (typeof value === "boolean") return "boolValue";
  if (typeof value === "string") return "stringValue";
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return "intValue";
  if (Number.isFinite(value)) return "floatValue";
  throw wrong(path, `holds ${typeof value === "number" ? value : typeof value}, which isn't JSON`);
}

function entries(data: unknown, path: string): [string, unknown][] {
  // A Map or a Date has no entries of its own, and would be sent as an empty object.
  if (Object.prototype.toString.call(data) !== "[object Object]") {
    throw wrong(path, "must be a plain object");
  }
  return Object.entries(data as object).filter(([, value]) => value !== undefined);
}

function wrong(path: string, problem: string): FerrumError {
  return new FerrumError("INVALID_ARGUMENT", `${path} ${problem}`);
}
