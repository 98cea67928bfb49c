FROM node:24.16-slim AS build
WORKDIR /lapse
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM node:24.16-slim
ENV NODE_ENV=production
COPY --from=build /lapse/package.json /opt/lapse/
COPY --from=build /lapse/node_modules /opt/lapse/node_modules
COPY --from=build /lapse/bin /opt/lapse/bin
COPY --from=build /lapse/dist /opt/lapse/dist
COPY --from=build /lapse/examples /opt/lapse/examples
RUN ln -s /opt/lapse/bin/lapse.js /usr/local/bin/lapse
# A number, so that Kubernetes can check runAsNonRoot.
USER 1000:1000
WORKDIR /tmp
ENTRYPOINT ["lapse"]
