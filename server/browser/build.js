// Usage: node build.js FOLDER
//
// Bundles each src/NAME.js, with the styles that it imports, into FOLDER/NAME.js and NAME.css.
// LICENSES.txt covers every package that went in. The same sources give the same bytes.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const HERE = dirname(fileURLToPath(import.meta.url));
const LICENCE_FILE = /^((un)?licen[cs]e|copying|notice)/i;
const OPTIONS = {
  absWorkingDir: HERE,
  bundle: true,
  minify: true,
  metafile: true,
  legalComments: "none",
  logLevel: "warning",
  target: "es2022",
  loader: { ".png": "dataurl", ".svg": "dataurl" },
};

function notice(folder) {
  const read = (name) => readFileSync(join(HERE, folder, name), "utf8").trim();
  const { name, version, license } = JSON.parse(read("package.json"));
  const files = readdirSync(join(HERE, folder)).filter((file) => LICENCE_FILE.test(file));
  if (!license && !files.length) throw new Error(`${name} states no licence.`);
  const heading = `--- ${name} ${version}; ${license ?? "as below"} ---`;
  return [heading, ...files.sort().map(read)].join("\n");
}

function notices(...builds) {
  const inputs = builds.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const folders = inputs.map((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0]);
  const heading = "The pages are built with these packages, from npm:";
  return `${[heading, ...[...new Set(folders)].filter(Boolean).sort().map(notice)].join("\n\n")}\n`;
}

const outdir = resolve(process.argv[2]);
const sources = readdirSync(join(HERE, "src")).filter((name) => name.endsWith(".js"));
const scripts = await build({
  ...OPTIONS,
  entryPoints: sources.sort().map((name) => `src/${name}`),
  format: "esm",
  splitting: true,
  outdir,
});

// A report is one file, so it holds this script whole, with the licences of what is in it.
const report = await build({
  ...OPTIONS,
  entryPoints: ["src/report/main.js"],
  write: false,
  outdir,
});
const { text } = report.outputFiles.find(({ path }) => path.endsWith(".js"));
writeFileSync(join(outdir, "report.js"), `/*\n${notices(report)}*/\n${text}`.replaceAll("\r", ""));

writeFileSync(join(outdir, "LICENSES.txt"), notices(scripts, report));
