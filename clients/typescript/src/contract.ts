// What the protos declare.

import {
  create,
  createFileRegistry,
  type DescEnum,
  type DescService,
  fromBinary,
} from "@bufbuild/protobuf";
import {
  file_google_protobuf_timestamp,
  FileDescriptorProtoSchema,
  FileDescriptorSetSchema,
} from "@bufbuild/protobuf/wkt";

import { descriptors } from "./generated/descriptors.js";

export const TIMESTAMP = "google.protobuf.Timestamp";
export const VALUE = "ferrum.api.common.v1.Value";

const file = [
  file_google_protobuf_timestamp.proto,
  ...descriptors.map((text) => fromBinary(FileDescriptorProtoSchema, Buffer.from(text, "base64"))),
];

export const services: DescService[] = [
  ...createFileRegistry(create(FileDescriptorSetSchema, { file })),
].filter((declaration) => declaration.kind === "service");

/** `coding`, for a service in the package ferrum.api.coding.v1. */
export function serverName(service: DescService): string {
  return service.typeName.split(".").at(-3)!;
}

/** An enum's values by number, in lower case and without their prefix. */
export function enumNames(type: DescEnum): Map<number, string> {
  return new Map(type.values.map((value) => [value.number, value.localName.toLowerCase()]));
}
