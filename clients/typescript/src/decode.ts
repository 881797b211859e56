// Protobuf as plain objects. Zero values are there; only a field that can be unset is left out.

import { type DescField, type DescMessage, fromBinary } from "@bufbuild/protobuf";
import { reflect, type ReflectMessage } from "@bufbuild/protobuf/reflect";
import { FeatureSet_FieldPresence, type Timestamp, timestampDate } from "@bufbuild/protobuf/wkt";

import { enumNames, TIMESTAMP, VALUE } from "./contract.js";

export function decode(type: DescMessage, bytes: Uint8Array): unknown {
  return plain(reflect(type, fromBinary(type, bytes)));
}

function plain(message: ReflectMessage): Record<string, unknown> {
  const shown = message.fields.filter(
    (field) => field.presence === FeatureSet_FieldPresence.IMPLICIT || message.isSet(field),
  );
  return Object.fromEntries(shown.map((field) => [field.localName, get(message, field)]));
}

function get(message: ReflectMessage, field: DescField): unknown {
  switch (field.fieldKind) {
    case "map":
      return Object.fromEntries([...message.get(field)].map(([k, v]) => [k, single(field, v)]));
    case "list":
      return [...message.get(field)].map((item) => single(field, item));
    default:
      return single(field, message.get(field));
  }
}

function single(field: DescField, value: unknown): unknown {
  if (field.enum) {
    const names = enumNames(field.enum);
    return names.get(value as number) ?? names.get(0); // a newer server may know more values
  }
  if (!field.message) return value;
  const message = value as ReflectMessage;
  switch (field.message.typeName) {
    case TIMESTAMP:
      return timestampDate(message.message as Timestamp);
    case VALUE:
      return freeForm(plain(message));
    default:
      return plain(message);
  }
}

function freeForm(kinds: Record<string, unknown>): unknown {
  const [value = null] = Object.values(kinds);
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  return value !== null && typeof value === "object" && "values" in value ? value.values : value;
}
