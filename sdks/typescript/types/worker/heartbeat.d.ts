export type Start = {
    settings: Settings;
    identity: object;
    slots: number;
};
export type Order = {
    drain: true;
} | {
    release: string;
};
export type News = {
    leases: Grant[];
    cancelled: string[];
    ended: string[];
    validUntil: [string, number][];
} | {
    refused: Problem;
} | {
    warning: string;
};
import type { Settings } from "../settings.js";
import type { Grant } from "./protocol.js";
import type { Problem } from "../api.js";
