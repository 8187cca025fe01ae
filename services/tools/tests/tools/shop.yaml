openapi: 3.0.3
info: {title: Shop, version: 1.0}
servers:
  - url: https://production.example/api
paths:
  /orders:
    get:
      operationId: orders/list
      summary: Lists the café's orders.
      parameters:
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer}}}
        - {name: country, in: query, schema: {type: array, items: {enum: [no, se]}}}
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
        - {name: "created<", in: query, schema: {type: string, pattern: "(?<"}}
        - {name: version, in: query, required: true, schema: {type: string}}
      responses: &responses
        200: {description: It worked.}
    post:
      operationId: addOrder
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
      responses: *responses
  /orders/{order-id}:
    parameters:
      - $ref: "#/components/parameters/Id"
    get:
      parameters:
        - {name: X-Locale, in: header, schema: {type: string}}
        - {name: X-Api-Key, in: header, required: true, schema: {type: string}}
        - {name: X-Forwarded-Host, in: header, schema: {type: string}}
    put:
      operationId: setTags
      requestBody:
        content:
          application/json:
            schema: {type: array, items: {type: string}}
  /payments:
    post:
      operationId: pay
      requestBody:
        content:
          application/x-www-form-urlencoded:
            encoding:
              lines: {style: deepObject}
            schema:
              properties:
                cents: {type: integer, minimum: 0, exclusiveMinimum: true}
                lines: {type: array}
  /photos:
    post:
      operationId: upload
      requestBody: {content: {multipart/form-data: {}}}
  /lost:
    post:
      operationId: lost
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Lost"}}}}
    put:
      operationId: foreign
      requestBody: {$ref: "https://other.example/bodies.yaml#/Order"}
    patch:
      operationId: circle
      requestBody: {$ref: "#/paths/~1lost/patch/requestBody"}
  /away:
    servers: [{url: "https://other.example"}]
    get: {operationId: away}
  /%2e%2e/admin:
    get: {operationId: climb}
  .other.example/:
    get: {operationId: host}
components:
  parameters:
    Id: {name: order-id, in: path, required: true, schema: {type: integer}}
  schemas:
    Item:
      type: object
      required: [id, sku]
      properties:
        id: {type: integer, readOnly: true}
        sku: {type: string}
    Order:
      allOf:
        - $ref: "#/components/schemas/Item"
        - properties:
            note: {type: string, nullable: true}
            parts: {type: array, items: {$ref: "#/components/schemas/Order"}}
