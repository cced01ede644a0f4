// Medplum's HL7 listener and its in-memory FHIR server, on loopback: node medplum.js HL7_PORT HTTP_PORT
// GET /hl7 lists the messages that it has accepted. POST /hl7/PORT sends one with its client, and gives the ACK.
import http from 'node:http';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import {
  Hl7Message,
  getStatus,
  indexSearchParameterBundle,
  indexStructureDefinitionBundle,
  normalizeOperationOutcome,
  validateResource,
} from '@medplum/core';
import { readJson } from '@medplum/definitions';
import { FhirRouter, MemoryRepository, makeSimpleRequest } from '@medplum/fhir-router';
import { Hl7Client, Hl7Connection } from '@medplum/hl7';

const HOST = '127.0.0.1';
const [hl7Port, httpPort] = process.argv.slice(2).map(Number);
const [router, repository] = [new FhirRouter(), new MemoryRepository()];
/** @type {string[]} */
const accepted = [];

indexStructureDefinitionBundle(readJson('fhir/r4/profiles-types.json'));
indexStructureDefinitionBundle(readJson('fhir/r4/profiles-resources.json'));
indexSearchParameterBundle(readJson('fhir/r4/search-parameters.json'));

/**
 * @param {http.IncomingMessage} request
 * @returns {Promise<[number, unknown]>}
 */
async function answer(request) {
  const [url, body] = [request.url ?? '', await text(request)];
  if (url === '/hl7') {
    return [200, accepted];
  }
  if (url.startsWith('/hl7/')) {
    const client = new Hl7Client({ host: HOST, port: Number(url.slice('/hl7/'.length)) });
    const ack = await client.sendAndWait(Hl7Message.parse(body));
    await client.close();
    return [200, ack.toString()];
  }
  if (url.startsWith('/fhir/metadata')) {
    return [200, { resourceType: 'CapabilityStatement', fhirVersion: '4.0.1' }];
  }
  const resource = body ? JSON.parse(body) : undefined;
  for (const entry of resource?.entry ?? []) {
    validateResource(entry.resource);
  }
  const asked = makeSimpleRequest(body ? 'POST' : 'GET', url.replace(/^\/fhir\/?/, '/'), resource);
  const [outcome, result] = await router.handleRequest({ ...asked, config: { transactions: true } }, repository);
  return [getStatus(outcome), result ?? outcome];
}

// Hl7Server takes no address, and would listen on every interface.
net
  .createServer((socket) => {
    const connection = new Hl7Connection(socket);
    connection.addEventListener('message', ({ message }) => {
      accepted.push(message.toString());
      connection.send(message.buildAck());
    });
  })
  .listen(hl7Port, HOST);

http
  .createServer(async (request, response) => {
    const [status, body] = await answer(request).catch((error) => [400, normalizeOperationOutcome(error)]);
    response.writeHead(Number(status), { 'Content-Type': 'application/fhir+json' }).end(JSON.stringify(body));
  })
  .listen(httpPort, HOST);
